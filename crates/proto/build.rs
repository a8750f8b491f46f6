use std::error::Error;

const ROOT: &str = "../../proto";
const FILES: [&str; 4] = [
    "zoneq/v1/admin.proto",
    "zoneq/v1/queues.proto",
    "zoneq/internal/disk.proto",
    "zoneq/internal/peer.proto",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed={ROOT}");
    tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .build_transport(false)
        .type_attribute(".zoneq.internal.catalog.GroupId", "#[derive(PartialOrd, Ord)]")
        .compile_fds(protox::compile(FILES, [ROOT])?)?;
    Ok(())
}
