//! What lies in a model's folder and is not the model's. An output is often uploaded, so it must
//! hold none of that.

use std::path::Path;

use super::config;
use crate::json::Document;

/// The hidden files that a repository needs. Any other may hold a tool's credentials.
const PUBLIC_HIDDEN: [&str; 2] = [".gitattributes", ".gitignore"];
const SECRET_EXTENSIONS: [&str; 8] = ["env", "pem", "key", "p12", "pfx", "ppk", "jks", "token"];
/// Names up to their first dot. `tokens.txt` is a vocabulary.
const SECRET_STEMS: [&str; 17] = [
    "token",
    "hf_token",
    "access_token",
    "stored_tokens",
    "api_key",
    "api_keys",
    "secret",
    "secrets",
    "client_secret",
    "credentials",
    "service_account",
    "kaggle",
    "_netrc",
    "id_rsa",
    "id_dsa",
    "id_ecdsa",
    "id_ed25519",
];
/// Where git-annex and DVC keep the files that a folder links to.
const STORES: [&str; 2] = [".git/annex/objects", ".dvc/cache"];

pub fn may_be_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace('-', "_");
    let mut parts = name.split('.');
    name.starts_with('.') && !PUBLIC_HIDDEN.contains(&&*name)
        || !name.ends_with(".py") && parts.next().is_some_and(|stem| SECRET_STEMS.contains(&stem))
        || parts.next_back().is_some_and(|extension| SECRET_EXTENSIONS.contains(&extension))
}

/// Whether a link's `target` is no file of the model in `home`. Both are real paths.
pub fn is_foreign(target: &Path, home: &Path) -> bool {
    if let Ok(inner) = target.strip_prefix(home) {
        return inner.iter().any(|part| may_be_secret(&part.to_string_lossy()))
            && !STORES.iter().any(|store| inner.starts_with(store));
    }
    // The hub's cache keeps a snapshot's files in `blobs`, and older downloads link there too.
    let is_repository = |folder: &&Path| {
        folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"models--"))
    };
    let mut caches = home.ancestors().chain(target.ancestors().filter(is_repository));
    !caches.any(|cache| cache.join("blobs").canonicalize().is_ok_and(|it| target.starts_with(it)))
}

/// Whether a file is a model's config, and not another program's of the same name.
pub fn is_model_config(path: &Path) -> bool {
    let has =
        |document: &Document, key| matches!(document.find(&document.root(), key), Ok(Some(_)));
    path.ends_with(config::FILE_NAME)
        && Document::read(path).is_ok_and(|it| has(&it, "model_type") || has(&it, "_class_name"))
}
