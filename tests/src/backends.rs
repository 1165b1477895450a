//! Runs one case on several backends.

/// A module of tests for each case, which takes a lab with a repository: one for each backend.
#[macro_export]
macro_rules! on_every_backend {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            $crate::on_bound_workspaces!(@tests $case);

            #[test]
            fn remote() {
                $crate::Lab::over_ssh().into_iter().for_each(super::$case);
            }

            #[test]
            fn far_engine() {
                $crate::Lab::on_far_engine("docker").into_iter().for_each(super::$case);
            }
        }
    )*};
}

impl crate::Lab {
    /// Whether its cells run through ssh, or on an engine that does not see its files.
    pub fn works_on_a_copy(&self) -> bool {
        self.sshd.is_some() || self.has_far_engine
    }
}

/// As [`on_every_backend`], for the backends whose cells work on the host's own files.
#[macro_export]
macro_rules! on_bound_workspaces {
    (@tests $case:ident) => {
        #[test]
        fn native() {
            super::$case($crate::Lab::with_repository());
        }

        #[test]
        fn docker() {
            $crate::Lab::on_engine("docker").into_iter().for_each(super::$case);
        }
    };
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            $crate::on_bound_workspaces!(@tests $case);
        }
    )*};
}
