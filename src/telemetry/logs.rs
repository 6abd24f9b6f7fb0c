//! Logs on standard error, which never hold up a request.

use std::io::{self, BufWriter, IsTerminal, Stderr, Write};
use std::time::Duration;

use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::{Layer, Registry, fmt};

use crate::settings::LogFormat;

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

/// Dropping the guard writes out what is left.
pub fn layer(format: LogFormat) -> (Box<dyn Layer<Registry> + Send + Sync>, WorkerGuard) {
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_WAITING_LINES)
        .finish(Paced(BufWriter::new(io::stderr())));
    let lines = fmt::layer().with_writer(writer).with_span_events(FmtSpan::CLOSE).with_target(false);
    let lines = match format {
        LogFormat::Text if io::stderr().is_terminal() => lines.boxed(),
        LogFormat::Text => lines.with_ansi(false).fmt_fields(PlainFields).boxed(),
        LogFormat::Json => lines.json().with_span_list(false).boxed(),
    };
    (lines, guard)
}

/// `name=value` pairs. The stock formatter's styling costs a tenth of a small read, even when it is off.
struct PlainFields;

impl<'writer> fmt::FormatFields<'writer> for PlainFields {
    fn format_fields<R: tracing_subscriber::field::RecordFields>(
        &self,
        mut out: fmt::format::Writer<'writer>,
        fields: R,
    ) -> std::fmt::Result {
        use std::fmt::Write;
        let mut line = String::with_capacity(320);
        fields.record(&mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            line.extend((!line.is_empty()).then_some(' '));
            line.extend([field.name(), "="].into_iter().filter(|_| field.name() != "message"));
            let _ = write!(line, "{value:?}");
        });
        out.write_str(&line)
    }
}
