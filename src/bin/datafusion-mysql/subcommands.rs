//! `check`, `run` and `verify`.

use std::io::{self, Write};
use std::path::Path;
use std::time::Instant;

use datafusion::error::DataFusionError;
use datafusion_mysql::{Comparison, Error};

use crate::failure::{Failure, Outcome};
use crate::progress::Progress;
use crate::shell::{Shell, interruptible, read_file};

pub(crate) async fn check(shell: &Shell, catalog: Option<&str>) -> Outcome {
    let catalog =
        catalog.ok_or_else(|| Failure::message("nothing to check: give --url, or the name of a stored catalog"))?;
    let report = shell.session.catalog(catalog)?.check().await?;
    write!(io::stdout(), "{report}")?;
    if report.is_fit() { Ok(()) } else { Err(Failure::message("the server or the account is not ready for every use")) }
}

pub(crate) async fn run(shell: &Shell, path: &Path, is_dry: bool) -> Outcome {
    let ((name, yaml), start) = (read_file(path)?, Instant::now());
    let placed = |error: DataFusionError| match Error::find(&error) {
        Some(mistake @ Error::Pipeline { .. }) => Failure::message(format!("{name}, {mistake}")),
        _ => error.into(),
    };
    if is_dry {
        let description = interruptible(async { shell.session.explain_pipeline(&yaml).await.map_err(placed) }).await?;
        return Ok(write!(io::stdout(), "{description}")?);
    }
    let job = interruptible(async { shell.session.submit_pipeline(&yaml).await.map_err(placed) }).await?;
    let rows = shell.foreground.watch(&job, shell.print.quiet).await?.rows;
    shell.tell(format_args!("{rows} row(s) in {:.3} s", start.elapsed().as_secs_f64()));
    Ok(())
}

pub(crate) async fn verify(shell: &Shell, source: &str, target: &str) -> Outcome {
    let progress = Progress::start(&shell.session, !shell.print.quiet);
    let comparisons = interruptible(async { Ok(shell.session.verify(source, target).await?) }).await?;
    drop(progress);
    comparisons.iter().try_for_each(|comparison| write!(io::stdout(), "{comparison}"))?;
    if comparisons.iter().all(Comparison::is_equal) {
        Ok(())
    } else {
        Err(Failure::message("the target differs from the source"))
    }
}
