//! Settings and folders that cannot work get a typed error, and nothing is lost.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;

use blockyard::codec::{FORMAT_VERSION, Marker};
use blockyard::{Builder, Error};

use crate::child::{drop_privileges, in_child};
use crate::numbered::*;
use crate::site::{Site, contents, each_mode, paths_under};
use crate::support::{KIB, MIB};

/// The error of an open that must fail and change nothing.
#[track_caller]
fn refusal(site: &Site, builder: Builder) -> Error {
    let before = (paths_under(&site.root), contents(&site.root));
    let error = builder.open().unwrap_err();
    assert_eq!(paths_under(&site.root), before.0, "after: {error}");
    assert!(contents(&site.root) == before.1, "after: {error}");
    error
}

#[test]
fn settings_that_cannot_work_are_refused_before_anything_is_made() {
    each_mode(|site| {
        for (builder, way_out) in [
            (site.dir(0), "1.0 MiB"),
            (site.dir(MIB - 1), "1.0 MiB"),
            (site.dir(MIB).disk(4 * MIB as u64 - 1), "4.0 MiB"),
            (site.dir(MIB).cores(0), "core"),
            (site.dir(MIB).cores(usize::MAX), "core"),
            (site.dir(MIB).scratch(site.root.join("other")), "scratch"),
            (site.scratch(MIB).read_only(true), "dir"),
        ] {
            let error = refusal(site, builder);
            assert!(matches!(error, Error::Config { .. }), "{error}");
            assert!(error.to_string().contains(way_out), "{error}");
        }
    });
}

#[test]
fn a_budget_that_no_machine_has_is_an_error() {
    each_mode(|site| {
        let error = refusal(site, site.dir(usize::MAX));
        let is_typed = matches!(error, Error::Config { .. } | Error::System { .. });
        assert!(is_typed, "{error}");
    });
}

#[test]
fn one_dir_given_twice_is_refused_and_does_not_wait_for_itself() {
    each_mode(|site| {
        let twice = site.dir(MIB).dir(site.store().join("."));
        let error = twice.wait_for_lock(true).open().unwrap_err();
        assert!(matches!(error, Error::Config { .. }), "{error}");
    });
}

#[test]
fn a_folder_of_other_files_is_refused() {
    each_mode(|site| {
        fs::create_dir(site.store()).unwrap();
        for name in ["thesis.txt", "draft.tmp", "0000000000000001.seg", "blockyard.store"] {
            let path = site.store().join(name);
            fs::write(&path, "someone's work").unwrap();
            let error = refusal(site, site.dir(MIB));
            assert!(matches!(error, Error::Foreign { .. }), "{error}");
            assert!(error.to_string().contains(name), "{error}");
            fs::remove_file(path).unwrap();
        }
    });
}

#[test]
fn a_file_in_place_of_a_folder_is_refused() {
    each_mode(|site| {
        fs::write(site.store(), "someone's work").unwrap();
        for builder in [site.dir(MIB), site.scratch(MIB)] {
            let error = refusal(site, builder);
            assert!(matches!(&error, Error::Io { path, .. } if path.starts_with(site.store())));
        }
    });
}

#[test]
fn a_store_of_a_newer_format_is_refused() {
    each_mode(|site| {
        put(&site.dir(MIB).open().unwrap(), 0, KIB, DISK_ONLY);
        let path = site.store().join("blockyard.store");
        let current = Marker::decode(&fs::read(&path).unwrap()).unwrap();
        let version = FORMAT_VERSION + 1;
        fs::write(&path, Marker { version, ..current }.encode()).unwrap();
        for read_only in [false, true] {
            let error = refusal(site, site.dir(MIB).read_only(read_only));
            assert!(matches!(error, Error::NewerFormat { found, .. } if found == version));
        }
        fs::write(&path, current.encode()).unwrap();
        check(&site.dir(MIB).open().unwrap(), 0, KIB);
    });
}

#[test]
fn an_unwritable_folder_is_refused_at_the_open() {
    in_child(|site| {
        drop_privileges(site);
        let empty = site.root.join("empty");
        fs::create_dir(&empty).unwrap();
        put(&site.dir(MIB).open().unwrap(), 0, KIB, DISK_ONLY);

        for folder in [empty, site.store()] {
            fs::set_permissions(&folder, Permissions::from_mode(0o500)).unwrap();
            for builder in [
                site.builder(MIB).dir(&folder),
                site.builder(MIB).dir(folder.join("inner")),
                site.builder(MIB).scratch(&folder),
            ] {
                let error = refusal(site, builder);
                let Error::Io { path, source, .. } = &error else {
                    panic!("{error}");
                };
                assert!(path.starts_with(&folder), "{error}");
                assert_eq!(source.kind(), ErrorKind::PermissionDenied);
            }
            fs::set_permissions(&folder, Permissions::from_mode(0o700)).unwrap();
        }
        check(&site.dir(MIB).open().unwrap(), 0, KIB);
    });
}
