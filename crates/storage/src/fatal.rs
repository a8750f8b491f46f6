use std::fmt::Display;

/// `EX_IOERR` of `sysexits.h`.
const EXIT_CODE: i32 = 74;

/// Ends the process. After a failed write or sync the kernel may have dropped the data, so a
/// retry could report a success that is not one. A restart reads what the disk really holds.
pub fn fatal(doing: &str, error: impl Display) -> ! {
    tracing::error!("stopping, because {doing} failed: {error}");
    std::process::exit(EXIT_CODE)
}

pub(crate) trait OrExit<T> {
    fn or_exit(self, doing: &str) -> T;
}

impl<T, E: Display> OrExit<T> for Result<T, E> {
    fn or_exit(self, doing: &str) -> T {
        self.unwrap_or_else(|error| fatal(doing, error))
    }
}
