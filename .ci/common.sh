# What the scripts in this folder share. Source it from the repository's root.

# Installs those of these Debian packages that are missing.
need_packages() {
  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  if ((${#missing[@]})); then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
  fi
}

# Prints the path of a test binary of narrowcast-verify, building it if need be. Further arguments
# go to cargo. With --workspace among them it is the binary that the ordinary test run has built.
test_binary() {
  cargo test --locked --no-run --message-format=json-render-diagnostics --test "$@" |
    sed -n 's/.*"kind":\["test"\].*"executable":"\([^"]*\)".*/\1/p'
}
