//! The Rust client, against a node and two routers in processes of their own.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use futures::future::try_join_all;
use tempfile::TempDir;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use zoneq_client::{Client, Credential, Error, Message, MessageUpdate, OutgoingMessage, Queue};

const LEASE: Duration = Duration::from_secs(600);

struct Server {
    process: Child,
    endpoint: String,
}

impl Server {
    fn signal(&self, name: &str) {
        let command = format!("kill -{name} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &command]).status().unwrap().success());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

struct Scene {
    /// It tries the routers in order.
    client: Client,
    queue: Queue,
    routers: [Server; 2],
    node: Server,
    _folder: TempDir,
}

async fn start() -> Scene {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("secret"), zoneq_secret::generate()).unwrap();
    let zoneq = |words: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_zoneq"));
        command
            .env_clear()
            .current_dir(&folder)
            .args(words.split(' '))
            .args(["--secret-file", "secret"]);
        command
    };
    let address =
        || format!("127.{}", [(); 3].map(|()| rand::random_range(1..250).to_string()).join("."));
    let home = address();
    let serve = |role: &str, address: &str| Server {
        process: zoneq(&format!("{role} --listen {address} --join {home}"))
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
        endpoint: format!("http://{address}:10010"),
    };
    let node = serve("node --data data", &home);
    let routers = [serve("router", &address()), serve("router", &address())];
    for router in &routers {
        assert!(
            zoneq(&format!("cluster init --endpoint {}", router.endpoint))
                .output()
                .unwrap()
                .status
                .success()
        );
    }
    let create =
        format!("account create shop --redundancy none --json --endpoint {}", node.endpoint);
    let account: serde_json::Value =
        serde_json::from_slice(&zoneq(&create).output().unwrap().stdout).unwrap();
    let builder =
        Client::builder(Credential::account_key("shop", account["keys"][1].as_str().unwrap()));
    let builder =
        routers.iter().fold(builder, |builder, router| builder.endpoint(&router.endpoint));
    let client = builder.patience(Duration::from_secs(3)).build().unwrap();
    let queue = client.queue("jobs");
    assert!(queue.create([]).await.unwrap());
    Scene { client, queue, routers, node, _folder: folder }
}

fn message(text: impl ToString) -> OutgoingMessage {
    OutgoingMessage { body: text.to_string().into(), ..Default::default() }
}

async fn take_all(queue: &Queue) -> Vec<Message> {
    queue.receive(4096, LEASE, Duration::ZERO).await.unwrap()
}

#[tokio::test]
async fn each_call_reaches_the_queue() {
    let Scene { client, queue, .. } = &start().await;
    queue.set_metadata([("a".into(), "b".into())]).await.unwrap();
    assert_eq!(client.list_queues("").await.unwrap()[0].metadata["a"], "b");
    let ids = queue.send_batch(["a", "b", "c", "d"].map(message).into()).await.unwrap();
    let receipts: Vec<_> =
        take_all(queue).await.into_iter().map(|message| message.receipt).collect();
    assert_eq!(queue.complete(receipts[..1].into()).await.unwrap(), [true]);
    assert_eq!(queue.abandon(receipts[..2].into(), LEASE).await.unwrap(), [false, true]);
    let update =
        MessageUpdate { receipt: receipts[2].clone(), body: "C".into(), ..Default::default() };
    assert!(matches!(
        queue.update(vec![update.clone(), update]).await.unwrap()[..],
        [Some(_), None]
    ));
    assert_eq!(queue.delete_messages(ids[3..].into()).await.unwrap(), [true]);
    let (first, token) = queue.browse(1, None).await.unwrap();
    let (second, end) = queue.browse(1, token).await.unwrap();
    assert_eq!((&*first[0].body, &*second[0].body, end), (&b"b"[..], &b"C"[..], None));
    queue.purge().await.unwrap();
    assert_eq!(queue.info().await.unwrap().bytes, 0);
    queue.delete().await.unwrap();
    assert_eq!(queue.sender().send(message("x")).await.unwrap_err().reason(), "QUEUE_NOT_FOUND");
    assert_eq!(queue.receiver(1, LEASE).next().await.unwrap_err().reason(), "QUEUE_NOT_FOUND");
}

#[tokio::test]
async fn a_sender_keeps_its_order_and_adds_no_copy_when_its_router_stops() {
    let Scene { queue, routers, .. } = &start().await;
    let (sender, mut confirmations) = (queue.sender(), Vec::new());
    for number in 0..3000 {
        confirmations.push(sender.enqueue(message(number)).await.unwrap());
        if number == 1000 {
            routers[0].signal("TERM");
            let too_large = sender.enqueue(message("x".repeat(2 << 20))).await;
            assert_eq!(too_large.err().unwrap().reason(), "INVALID_ARGUMENT");
        }
        if number % 10 == 0 {
            sleep(Duration::from_millis(1)).await;
        }
    }
    drop(sender);
    let ids = try_join_all(confirmations).await.unwrap();
    let received = take_all(queue).await;
    assert!(received.iter().map(|it| &it.id).eq(&ids));
    assert!(
        received.iter().map(|it| it.body.clone()).eq((0..3000).map(|number| number.to_string()))
    );
}

#[tokio::test]
async fn failed_is_told_from_unknown() {
    let Scene { queue, routers, node, .. } = &start().await;
    let sender = queue.sender();
    sender.send(message("first")).await.unwrap();
    node.signal("STOP");
    let crash = async {
        sleep(Duration::from_millis(300)).await;
        routers.iter().for_each(|router| router.signal("KILL"));
    };
    let (streamed, unary, ()) =
        tokio::join!(sender.send(message("a")), queue.send_batch(vec![message("b")]), crash);
    assert!(
        matches!((&streamed, &unary), (Err(Error::Unknown(_)), Err(Error::Unknown(_)))),
        "{streamed:?} {unary:?}"
    );
    assert_eq!(sender.send(message("c")).await.unwrap_err().reason(), "UNREACHABLE");
    assert_eq!(queue.send_batch(vec![message("d")]).await.unwrap_err().reason(), "UNREACHABLE");
}

#[tokio::test]
async fn a_receiver_reconnects_with_the_credit_that_it_had_left() {
    let Scene { queue, routers, .. } = &start().await;
    let mut receiver = queue.receiver(3, LEASE);
    queue.send_batch(vec![message("before")]).await.unwrap();
    assert_eq!(receiver.next().await.unwrap().len(), 1);
    routers[0].signal("KILL");
    queue.info().await.unwrap();
    queue.send_batch(["a", "b", "c"].map(message).into()).await.unwrap();
    assert_eq!(receiver.next().await.unwrap().len(), 2);
    assert!(timeout(Duration::from_millis(300), receiver.next()).await.is_err());
    receiver.grant(1);
    receiver.close().await.unwrap();
    assert_eq!(take_all(queue).await[0].body, "c");
}

#[tokio::test]
async fn a_handler_keeps_its_lease_for_as_long_as_it_runs() {
    let Scene { queue, .. } = &start().await;
    queue.send_batch(["slow", "fails once"].map(message).into()).await.unwrap();
    let (lease, done, seen) =
        (Duration::from_millis(1500), Notify::new(), std::sync::Mutex::new(Vec::new()));
    let handler = async |message: Message| {
        seen.lock().unwrap().push((message.sequence, message.deliveries));
        if message.body == "slow" {
            sleep(lease * 3).await;
            done.notify_one();
        }
        if message.body == "fails once" && message.deliveries == 1 { Err(()) } else { Ok(()) }
    };
    queue.process(4, lease, handler, done.notified()).await.unwrap();
    seen.lock().unwrap().sort();
    assert_eq!(*seen.lock().unwrap(), [(1, 1), (2, 1), (2, 2)]);
    assert_eq!(queue.browse(9, None).await.unwrap(), (Vec::new(), None));
}
