//! One line of the doctor's report.

use std::fmt::Display;
use std::io::{self, Write};

use crate::console::printable;

pub(super) struct Finding {
    subject: &'static str,
    fact: String,
    verdict: Verdict,
}

enum Verdict {
    Fine,
    /// Blockyard works, but is slower or less safe than it could be.
    Shortfall {
        remedy: &'static str,
    },
    /// Commands will fail. The fact is an error message, which holds its own remedy.
    Fatal,
}

impl Finding {
    pub(super) fn fine(subject: &'static str, fact: impl Display) -> Self {
        Self::new(subject, fact, Verdict::Fine)
    }

    pub(super) fn shortfall(
        subject: &'static str,
        fact: impl Display,
        remedy: &'static str,
    ) -> Self {
        Self::new(subject, fact, Verdict::Shortfall { remedy })
    }

    pub(super) fn fatal(subject: &'static str, error: impl Display) -> Self {
        Self::new(subject, error, Verdict::Fatal)
    }

    fn new(subject: &'static str, fact: impl Display, verdict: Verdict) -> Self {
        Self { subject, fact: printable(fact), verdict }
    }

    pub(super) fn is_fatal(&self) -> bool {
        matches!(self.verdict, Verdict::Fatal)
    }

    pub(super) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut line = |mark, subject, text| writeln!(out, "{mark:<4}  {subject:<10}  {text}");
        match self.verdict {
            Verdict::Fine => line("ok", self.subject, &*self.fact),
            Verdict::Fatal => line("FAIL", self.subject, &self.fact),
            Verdict::Shortfall { remedy } => {
                line("warn", self.subject, &self.fact)?;
                line("", "  remedy", remedy)
            }
        }
    }
}
