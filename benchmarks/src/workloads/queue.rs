use std::ops::Range;
use std::time::Duration;

use anyhow::Result;

use crate::System;
use crate::client::{Client, Statement};
use crate::data::{Digest, SLICED_COLUMNS, ints, sliced_row};
use crate::measure::{Recorder, timed_answer};
use crate::server::Server;

pub const DEAD_ROWS: i64 = 1_000_000;
pub const LIVE_ROWS: i64 = 1000;
pub const PAGE: i64 = 10;
const TTL_SECONDS: u64 = 5;

#[derive(Clone, Copy, PartialEq)]
enum Variant {
    NoTombstones,
    Deleted,
    Reversed,
    Expired,
}

struct Queue {
    client: Client,
    table: String,
    select: Statement,
    live: Range<i64>,
    reversed: bool,
}

impl Queue {
    async fn build(server: &Server, variant: Variant) -> Result<Self> {
        let (mut client, table) = (server.connect().await?, format!("queue{}", variant as u8));
        let (dead, live) = match variant {
            Variant::NoTombstones => (0..0, 0..LIVE_ROWS),
            Variant::Reversed => (LIVE_ROWS..LIVE_ROWS + DEAD_ROWS, 0..LIVE_ROWS),
            Variant::Deleted | Variant::Expired => (0..DEAD_ROWS, DEAD_ROWS..DEAD_ROWS + LIVE_ROWS),
        };
        let options = if server.system == System::Postgres {
            "WITH (autovacuum_enabled = false)"
        } else {
            ""
        };
        let mut loaded: Vec<i64> =
            live.clone().chain(dead.clone().filter(|_| variant != Variant::Expired)).collect();
        loaded.sort_unstable();
        client
            .create(&table, SLICED_COLUMNS, options, loaded.into_iter().map(|c| sliced_row(1, c)))
            .await?;
        if server.system == System::Postgres {
            client.run(&format!("ANALYZE {table}")).await?;
        }
        let reversed = variant == Variant::Reversed;
        let order = if reversed { "DESC" } else { "ASC" };
        let select = client
            .prepare(&format!(
                "SELECT c, v FROM {table} WHERE k = $1 ORDER BY c {order} LIMIT {PAGE}"
            ))
            .await?;
        if variant == Variant::Expired {
            let insert = format!(
                "INSERT INTO {table} (k, c, v) VALUES ($1, $2, $3) USING TTL {TTL_SECONDS}"
            );
            client.write_all(&insert, dead.map(|c| sliced_row(1, c))).await?;
            tokio::time::sleep(Duration::from_secs(TTL_SECONDS + 1)).await;
        } else {
            client
                .write_all(
                    &format!("DELETE FROM {table} WHERE k = $1 AND c = $2"),
                    dead.map(|c| ints([1, c])),
                )
                .await?;
        }
        Ok(Self { client, table, select, live, reversed })
    }

    fn page(&self) -> Range<i64> {
        if self.reversed {
            self.live.end - PAGE..self.live.end
        } else {
            self.live.start..self.live.start + PAGE
        }
    }

    async fn read(&mut self) -> Result<f64> {
        let mut expected = Digest::default();
        self.page().for_each(|c| expected += Digest::of_row(&sliced_row(1, c)[1..]));
        timed_answer(self.client.execute(&self.select, &[ints([1])]), expected).await
    }

    /// Adds a page at the far end, and deletes the one just read.
    async fn turn(&mut self, insert: &Statement, delete: &Statement) -> Result<()> {
        let step = if self.reversed { -PAGE } else { PAGE };
        let added = self.page().map(|c| sliced_row(1, c + step / PAGE * LIVE_ROWS));
        self.client.execute(insert, &added.collect::<Vec<_>>()).await?;
        self.client.execute(delete, &self.page().map(|c| ints([1, c])).collect::<Vec<_>>()).await?;
        self.live = self.live.start + step..self.live.end + step;
        Ok(())
    }
}

pub async fn run(server: &Server, recorder: &mut Recorder<'_>) -> Result<()> {
    let variants = [
        (Variant::NoTombstones, "clean queue"),
        (Variant::Deleted, "queue"),
        (Variant::Reversed, "reversed queue"),
        (Variant::Expired, "expired queue"),
    ];
    for (variant, name) in variants {
        // PostgreSQL has no TTL, and only Barrow is compared with its own best case.
        if let (System::Postgres, Variant::Expired)
        | (System::Postgres | System::Cassandra, Variant::NoTombstones) =
            (server.system, variant)
        {
            continue;
        }
        let mut queue = Queue::build(server, variant).await?;
        recorder.record(format!("{name}, first read"), vec![queue.read().await?]);
        recorder.repeat(format!("{name}, after the deletes"), async || queue.read().await).await?;
        server.flush().await?;
        recorder.repeat(format!("{name}, after a flush"), async || queue.read().await).await?;

        let insert = queue
            .client
            .prepare(&format!("INSERT INTO {} (k, c, v) VALUES ($1, $2, $3)", queue.table))
            .await?;
        let delete = queue
            .client
            .prepare(&format!("DELETE FROM {} WHERE k = $1 AND c = $2", queue.table))
            .await?;
        // The clean queue is written to as well, but beside where it is read, so that it stays clean.
        let elsewhere = [ints([2, 0])];
        let step = async || {
            match variant {
                Variant::NoTombstones => drop(queue.client.execute(&delete, &elsewhere).await?),
                _ => queue.turn(&insert, &delete).await?,
            }
            queue.read().await
        };
        recorder.repeat(format!("{name}, fed and consumed"), step).await?;
    }
    Ok(())
}
