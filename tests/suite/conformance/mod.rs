//! What holds on every backend. Each case takes a lab with a repository, and
//! uses only bash, git and what busybox has.

mod leases;
mod network;
mod tools;
mod walls;

use crate::task_loop;

/// One test for each case. `$lab` gives `None` where the backend cannot be had.
macro_rules! conforms {
    ($backend:ident, $lab:expr) => {
        mod $backend {
            conforms!($lab;
                walls::the_host_is_out_of_reach,
                walls::private_paths_hold,
                walls::a_mask_outlasts_the_hosts_save,
                walls::protected_paths_hold,
                walls::the_hands_are_out_of_reach,
                walls::no_set_id_file_is_left,
                walls::a_read_only_role_changes_nothing,
                leases::run_behaves_like_the_command,
                leases::a_timeout_ends_the_whole_tree,
                leases::a_stubborn_job_is_confirmed_gone,
                leases::a_crowded_cell_is_no_different,
                leases::a_terminal_can_be_driven,
                leases::the_memory_limit_is_named_and_others_live,
                leases::programs_are_told_the_limits,
                network::only_what_is_allowed_is_reached,
                network::a_published_port_reaches_the_cell,
                tools::file_tools_and_commands_share_one_view,
                tools::a_call_can_be_undone,
                task_loop::a_loop_reviews_rolls_back_and_delivers,
                tools::git_commits_reach_the_host,
                tools::state_and_home_outlast_the_cell
            );
        }
    };
    ($lab:expr; $($subject:ident::$case:ident),*) => {
        $(#[test]
        fn $case() {
            $lab.into_iter().for_each(super::$subject::$case);
        })*
    };
}

conforms!(native, Some(hotcell_tests::Lab::with_repository()));
conforms!(docker, hotcell_tests::Lab::on_engine("docker"));
conforms!(podman, hotcell_tests::Lab::on_engine("podman"));
conforms!(far_engine, hotcell_tests::Lab::on_far_engine("docker"));
conforms!(remote, hotcell_tests::Lab::over_ssh());
