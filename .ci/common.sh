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

# Prints the path of one of narrowcast-verify's test binaries. By default that is the one which
# scripts/test builds; CARGO_SCOPE can name less to build, such as "-p narrowcast-verify".
test_binary() {
  cargo test --locked --no-run --message-format=json-render-diagnostics \
    ${CARGO_SCOPE:---workspace --all-features} --test "$1" |
    sed -n 's/.*"kind":\["test"\].*"executable":"\([^"]*\)".*/\1/p'
}
