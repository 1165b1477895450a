//! `hotcell agent`, with scripts for agents and with the real programs. No test uses a live model.

mod install;
mod logins;
mod programs;
mod real;
mod real_logins;
mod setup;
mod tables;
