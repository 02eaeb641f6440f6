use std::{fmt, str::FromStr};

macro_rules! statuses {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name { $($(#[$variant_doc])* $variant,)+ }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)+ }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(word: &str) -> Result<Self, String> {
                match word {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(format!("unknown status `{word}`: {}", crate::suggest(word, [$($word),+]))),
                }
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(word: String) -> Result<Self, String> {
                word.parse()
            }
        }
    };
}

statuses! {
    /// Of an execution.
    Status {
        /// Behind other instances of the job, under `max_running`.
        Waiting = "waiting",
        Running = "running",
        /// Told to stop, or past its deadline, with work still in flight.
        Stopping = "stopping",
        Completed = "completed",
        Failed = "failed",
        Stopped = "stopped",
        Abandoned = "abandoned",
    }
}

impl Status {
    pub fn is_live(self) -> bool {
        matches!(self, Status::Waiting | Status::Running | Status::Stopping)
    }
}

statuses! {
    /// Of a step within an execution.
    StepStatus {
        NotStarted = "not_started",
        Running = "running",
        Completed = "completed",
        /// Its `when` did not hold.
        PassedOver = "passed_over",
        Failed = "failed",
        Stopped = "stopped",
    }
}
