//! Logs. The span of a read is in `service::record`.

use std::io::{self, BufWriter, IsTerminal, Stderr, Write};
use std::time::Duration;

use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

use crate::settings::{LogFormat, Settings};

/// Past this backlog lines are dropped, so that a pipe that nobody reads cannot stop requests.
const MAX_WAITING_LINES: usize = 16_384;

const FLUSH_PAUSE: Duration = Duration::from_millis(10);

/// Rests after each flush, so that lines gather meanwhile. Waking the writer's thread for every
/// line would add a third to the cost of a small read.
struct Paced(BufWriter<Stderr>);

impl Write for Paced {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush().map(|()| std::thread::sleep(FLUSH_PAUSE))
    }
}

/// Sends logs to standard error. Dropping the guard writes out what is left.
pub fn log_to_stderr(settings: &Settings) -> WorkerGuard {
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_WAITING_LINES)
        .finish(Paced(BufWriter::new(io::stderr())));
    let lines = fmt::layer().with_writer(writer).with_span_events(FmtSpan::CLOSE).with_target(false);
    let lines = match settings.log_format {
        LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().with_span_list(false).boxed(),
    };
    let own_level = Targets::new().with_target(env!("CARGO_CRATE_NAME"), settings.log_level.filter());
    tracing_subscriber::registry().with(lines).with(own_level).init();
    guard
}
