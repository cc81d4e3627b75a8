//! Atomic writes and the embedding cache.

use std::fs;

use cssr_pretrained::{EmbeddingCache, write_atomically};
use sha2::{Digest, Sha256};
use tempfile::tempdir;

#[cfg(unix)]
#[test]
fn atomic_write_follows_symlink_and_keeps_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let directory = tempdir().unwrap();
    let target = directory.path().join("target");
    let link = directory.path().join("link");
    write_atomically(&target, b"old").unwrap();
    fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&target, &link).unwrap();
    write_atomically(&link, b"new").unwrap();
    assert!(link.is_symlink());
    assert_eq!(fs::read_to_string(&target).unwrap(), "new");
    assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 2);
}

#[test]
fn atomic_write_rejects_directory() {
    let directory = tempdir().unwrap();
    let error = write_atomically(directory.path(), b"new").unwrap_err();
    assert!(error.to_string().contains("not a regular file"), "{error}");
}

#[test]
fn cache_hit_requires_same_encoder_same_content_and_valid_checksum() {
    let root = tempdir().unwrap();
    let get_entry = |encoder: &str, content: &str| {
        EmbeddingCache::new(root.path(), encoder).get_entry(content.as_bytes())
    };
    get_entry("encoder", "abc").write(&[1.5, -2.0]).unwrap();
    assert_eq!(get_entry("encoder", "abc").read(), Some(vec![1.5, -2.0]));
    assert_eq!(get_entry("encoder", "abd").read(), None);
    assert_eq!(get_entry("other encoder", "abc").read(), None);

    let entry = get_entry("encoder", "abc");
    let bytes = fs::read(entry.path()).unwrap();
    fs::write(entry.path(), &bytes[..bytes.len() - 4]).unwrap();
    assert_eq!(entry.read(), None);
}

#[test]
fn cache_neither_stores_nor_serves_non_finite_values() {
    let root = tempdir().unwrap();
    let entry = EmbeddingCache::new(root.path(), "encoder").get_entry(b"abc");
    for value in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        assert!(entry.write(&[1.0, value]).is_err());
        assert!(!entry.path().exists());
    }

    entry.write(&[1.0]).unwrap();
    for (value, expected) in [(2.0_f32, Some(vec![2.0])), (f32::NAN, None), (f32::INFINITY, None)] {
        let payload = value.to_le_bytes();
        fs::write(entry.path(), [&Sha256::digest(payload)[..], &payload[..]].concat()).unwrap();
        assert_eq!(entry.read(), expected);
    }
}
