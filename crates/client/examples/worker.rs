//! Sends three jobs and works through them. With `zoneq dev` running:
//! `scripts/cargo run -p zoneq-client --example worker`

use std::env;
use std::time::Duration;

use tokio::sync::Semaphore;
use zoneq_client::{Client, Credential, Message, OutgoingMessage};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let endpoint = env::var("ZONEQ_ENDPOINT").unwrap_or("http://127.0.0.1:10010".into());
    let client = Client::builder(Credential::development()).endpoint(&endpoint).build()?;
    let queue = client.queue("rust-example");
    queue.create([]).await?;

    let sender = queue.sender();
    for job in ["resize", "encode", "publish"] {
        sender.send(OutgoingMessage { body: job.into(), ..Default::default() }).await?;
    }

    let done = Semaphore::new(0);
    let handle = async |message: Message| {
        println!("working on {}", String::from_utf8_lossy(&message.body));
        done.add_permits(1);
        anyhow::Ok(())
    };
    let all_done = async { drop(done.acquire_many(3).await) };
    queue.process(1, Duration::from_secs(30), handle, all_done).await?;
    Ok(())
}
