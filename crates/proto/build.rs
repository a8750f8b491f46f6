use std::error::Error;
use std::path::Path;
use std::{env, fs};

use protox::prost_reflect::prost::Message;

const ROOT: &str = "../../proto";
const FILES: [&str; 5] = [
    "zoneq/v1/messages.proto",
    "zoneq/v1/admin.proto",
    "zoneq/v1/queues.proto",
    "zoneq/internal/disk.proto",
    "zoneq/internal/peer.proto",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed={ROOT}");
    let public = protox::compile(FILES.iter().filter(|file| file.starts_with("zoneq/v1")), [ROOT])?;
    fs::write(Path::new(&env::var("OUT_DIR")?).join("public.binpb"), public.encode_to_vec())?;
    tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .build_transport(false)
        .type_attribute(".zoneq.internal.catalog.GroupId", "#[derive(PartialOrd, Ord)]")
        .compile_fds(protox::compile(FILES, [ROOT])?)?;
    Ok(())
}
