use std::fmt;

use anyhow::{Result, ensure};

#[derive(serde::Serialize)]
pub struct Report {
    pub workload: String,
    pub size: usize,
    /// From the first send until the server said that every queue was empty.
    pub seconds: f64,
    pub cycles: usize,
    pub cycles_per_s: f64,
    /// These two are for a workload that sends everything before it receives anything.
    pub fill_per_s: Option<f64>,
    pub drain_per_s: Option<f64>,
    pub confirm_p50_ms: f64,
    pub confirm_p90_ms: f64,
    pub confirm_p99_ms: f64,
    pub confirm_max_ms: f64,
    pub max_confirm_gap_ms: f64,
    /// From sending a message to receiving it.
    pub delivery_p50_ms: f64,
    pub delivery_p99_ms: f64,
    /// Confirmed, and never received.
    pub lost: usize,
    pub damaged: usize,
    pub duplicates: usize,
    pub failed_sends: usize,
    pub left_in_queues: u64,
}

impl Report {
    pub fn verify(&self) -> Result<()> {
        ensure!(
            self.lost + self.damaged == 0,
            "{} messages were lost and {} damaged",
            self.lost,
            self.damaged
        );
        ensure!(self.cycles > 0, "no message got through");
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            workload,
            size,
            seconds,
            cycles,
            cycles_per_s,
            lost,
            damaged,
            duplicates,
            failed_sends,
            ..
        } = self;
        writeln!(
            f,
            "{workload}: {cycles} messages of {size} bytes sent, received and acknowledged in {seconds:.2} s"
        )?;
        writeln!(f, "Rate     {cycles_per_s:.0} a second")?;
        if let Some((fill, drain)) = self.fill_per_s.zip(self.drain_per_s) {
            writeln!(f, "         {fill:.0} filling, {drain:.0} draining")?;
        }
        let Self {
            confirm_p50_ms: p50,
            confirm_p90_ms: p90,
            confirm_p99_ms: p99,
            confirm_max_ms: max,
            ..
        } = self;
        writeln!(f, "Confirm  p50 {p50:.2} ms, p90 {p90:.2} ms, p99 {p99:.2} ms, max {max:.2} ms")?;
        writeln!(
            f,
            "Deliver  p50 {:.2} ms, p99 {:.2} ms",
            self.delivery_p50_ms, self.delivery_p99_ms
        )?;
        write!(
            f,
            "Checks   {lost} lost, {damaged} damaged, {duplicates} duplicates, {failed_sends} failed sends"
        )
    }
}
