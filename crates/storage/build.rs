//! A ready-built RocksDB (see `scripts/prebuilt-rocksdb`) needs its compression libraries too.

fn main() {
    println!("cargo:rerun-if-env-changed=ROCKSDB_LIB_DIR");
    if let Ok(directory) = std::env::var("ROCKSDB_LIB_DIR") {
        println!("cargo:rustc-link-search=native={directory}");
        for library in ["snappy", "lz4", "zstd", "z"] {
            println!("cargo:rustc-link-lib=static:-bundle={library}");
        }
    }
}
