//! The datasets that are downloaded on first use.

use std::path::Path;

use cssr_pretrained::get_cache_directory;

use super::cifar::{CIFAR10_DIRECTORY, CIFAR100_DIRECTORY, read_cifar10, read_cifar100};
use super::download::Download;
use super::error::DatasetError;
use super::images::Images;
use super::layout::Subset;
use super::svhn::{SVHN_DIRECTORY, get_svhn_file_name, read_svhn};

/// A dataset that can be downloaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dataset {
    /// CIFAR-10, by Krizhevsky, Nair and Hinton; 170 MB.
    Cifar10,
    /// CIFAR-100, by the same authors; 169 MB.
    Cifar100,
    /// SVHN, by Netzer et al., for non-commercial use; 182 MB of training and 64 MB of test images.
    Svhn,
}

impl Dataset {
    /// Reads `subset` from `root`. If `root` is `None`, reads it from the
    /// [cache directory](get_cache_directory), and downloads it first if it is missing.
    ///
    /// # Errors
    ///
    /// As [`Download::fetch`] and the dataset's reader.
    pub fn load(self, root: Option<&Path>, subset: Subset) -> Result<Images, DatasetError> {
        let Some(root) = root else {
            let cache_directory = get_cache_directory()?;
            self.get_download(subset).fetch(&cache_directory)?;
            return self.load(Some(&cache_directory), subset);
        };
        match self {
            Self::Cifar10 => read_cifar10(root, subset),
            Self::Cifar100 => read_cifar100(root, subset),
            Self::Svhn => read_svhn(root, subset),
        }
    }

    /// Returns the published file that contains `subset`. Change its `url` to use a mirror.
    pub fn get_download(self, subset: Subset) -> Download {
        let cifar_download = |archive: &str, md5: &str, directory: &str| Download {
            url: format!("https://www.cs.toronto.edu/~kriz/{archive}"),
            md5: md5.into(),
            cache_entry: directory.into(),
        };
        let svhn_download = |md5: &str| Download {
            url: format!("http://ufldl.stanford.edu/housenumbers/{}", get_svhn_file_name(subset)),
            md5: md5.into(),
            cache_entry: Path::new(SVHN_DIRECTORY).join(get_svhn_file_name(subset)),
        };
        match (self, subset) {
            (Self::Cifar10, _) => cifar_download(
                "cifar-10-binary.tar.gz",
                "c32a1d4ab5d03f1284b67883e8d87530",
                CIFAR10_DIRECTORY,
            ),
            (Self::Cifar100, _) => cifar_download(
                "cifar-100-binary.tar.gz",
                "03b5dce01913d631647c71ecec9e9cb8",
                CIFAR100_DIRECTORY,
            ),
            (Self::Svhn, Subset::Train) => svhn_download("e26dedcc434d2e4c54c9b2d4a06d8373"),
            (Self::Svhn, Subset::Test) => svhn_download("eb5a983be6a315427106f1b164d9cef3"),
        }
    }
}
