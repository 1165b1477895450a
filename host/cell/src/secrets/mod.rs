//! The policy's secrets, for one cell: what its commands get, and what they must never see.

mod redact;
mod source;
mod trust;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;

use anyhow::{Context, Result};
use hotcell_net::broker::{Broker, BrokeredLogin, BrokeredSecret, SecretForms};
use hotcell_net::login::Tokens;
use hotcell_places::Places;
use hotcell_policy::{Exposed, Login, Policy, SecretReach, SecretSource};
use hotcell_record::Recorder;

pub use self::redact::Redacted;
pub(crate) use self::trust::roots;

type Env = BTreeMap<OsString, OsString>;

/// The values of a cell's secrets, fetched once at its launch.
#[derive(Default)]
pub struct Secrets {
    broker: Option<Arc<Broker>>,
    login: Option<Arc<Tokens>>,
    /// Each secret's placeholder, or its value if it is exposed.
    variables: Env,
    /// What the cell must not have: the values that are brokered, or are for another cell.
    kept_out: SecretForms,
    /// What tools must not show.
    exposed: SecretForms,
    /// Whether the cell has a bundle of certificates from us.
    bundled: bool,
    /// The cell's own authority and those of `network.ca_files`, in DER.
    authorities: Vec<Vec<u8>>,
}

impl Secrets {
    /// Also returns the files to publish in the cell.
    pub(super) async fn gather(
        places: &Places,
        policy: &Arc<Policy>,
        recorder: &Recorder,
    ) -> Result<(Self, Vec<(String, Vec<u8>)>)> {
        let mut secrets = Self::default();
        let (mut lent, mut login) = (Vec::new(), None);
        for secret in &policy.secrets {
            let about = || format!("cannot use the secret {} ({})", secret.name, secret.origin);
            if let SecretSource::Login(source) = &secret.source {
                let tokens =
                    secrets.borrow(source, places, policy, recorder).with_context(about)?;
                login = Some(BrokeredLogin { tokens, hosts: secret.hosts().to_vec() });
                continue;
            }
            let value = source::fetch(&secret.source, places).await.with_context(about)?;
            let forms = SecretForms::of([&value[..]]);
            forms.iter().for_each(|form| recorder.hide(form));
            let shown = match &secret.reach {
                SecretReach::Exposed => {
                    secrets.exposed = secrets.exposed.and(forms.iter().map(Vec::from));
                    OsString::from_vec(value)
                }
                SecretReach::Hosts(hosts) => {
                    secrets.kept_out = secrets.kept_out.and(forms.iter().map(Vec::from));
                    let one = BrokeredSecret::new(&secret.name, value, hosts.clone())
                        .with_context(about)?;
                    let placeholder = one.placeholder.clone();
                    lent.push(one);
                    placeholder.into()
                }
            };
            secrets.variables.insert(secret.name.clone().into(), shown);
        }
        // Another variable may have the same value. No command is run for that: it may prompt.
        for source in policy.withheld_secrets() {
            if !matches!(source, SecretSource::Command(_))
                && let Ok(value) = source::fetch(&source, places).await
            {
                let forms = SecretForms::of([&value[..]]);
                forms.iter().for_each(|form| recorder.hide(form));
                secrets.kept_out = secrets.kept_out.and(forms.iter().map(Vec::from));
            }
        }
        let mut ruled = policy.ruled_hosts();
        ruled.extend(login.iter().flat_map(|login| login.hosts.clone()));
        let needs_broker = !lent.is_empty() || !ruled.is_empty();
        if !needs_broker && !trust::is_custom(policy) {
            return Ok((secrets, Vec::new()));
        }
        let added = trust::of_policy(places, policy)?;
        secrets.authorities.extend(added.iter().map(|certificate| certificate.to_vec()));
        let mut trusted = [trust::of_host(), added].concat();
        if needs_broker {
            let broker = Broker::new(lent, &ruled, &trusted)?.with_login(login);
            secrets.authorities.push(broker.certificate().to_vec());
            trusted.push(broker.certificate().clone());
            secrets.broker = Some(Arc::new(broker));
        }
        secrets.bundled = !trusted.is_empty();
        let bundle = secrets.bundled.then(|| (trust::BUNDLE.to_owned(), trust::bundle(&trusted)));
        Ok((secrets, bundle.into_iter().collect()))
    }

    /// Gives the cell the variables that stand for a login.
    fn borrow(
        &mut self,
        login: &Login,
        places: &Places,
        policy: &Arc<Policy>,
        recorder: &Recorder,
    ) -> Result<Arc<Tokens>> {
        let recorder = recorder.clone();
        let hide = Box::new(move |form: &[u8]| recorder.hide(form));
        let tokens = Tokens::open(login.clone(), policy.clone(), roots(places, policy)?, hide)?;
        let variables = tokens.variables()?.into_iter();
        self.variables.extend(variables.map(|(name, value)| (name.into(), value.into())));
        self.kept_out = self.kept_out.and(tokens.forms().iter().map(Vec::from));
        Ok(self.login.insert(Arc::new(tokens)).clone())
    }

    /// The tokens of the login that the cell has borrowed.
    pub(super) fn login(&self) -> Option<Arc<Tokens>> {
        self.login.clone()
    }

    /// Refuses a login in one of the `trees` that the cell sees, such as `/opt`. Only the backend
    /// knows them all.
    pub(super) fn check_login_outside(&self, trees: &[Exposed]) -> Result<()> {
        let seen = trees.iter().map(|tree| &tree.host);
        self.login.as_ref().map_or(Ok(()), |tokens| tokens.login().check_outside(seen))
    }

    /// Completes the cell's environment. `given` is what the policy's `[env]` yields.
    pub(super) fn furnish(&self, env: &mut Env, given: Env) {
        if self.bundled {
            env.extend(trust::variables());
        }
        for (name, value) in given {
            // What `env.set` says of a bundle stands. What was passed names a file of the host.
            let is_stated = || std::env::var_os(&name).is_none_or(|hosts| hosts != value);
            if self.may_pass(&name, &value) || (is_stated() && !self.is_kept_out(&value)) {
                env.insert(name, value);
            }
        }
        env.extend(self.variables.clone());
    }

    /// Whether `env.pass` may take this variable from a person's shell.
    pub fn may_pass(&self, name: &OsStr, value: &OsStr) -> bool {
        let names_bundle = self.bundled && trust::VARIABLES.iter().any(|ours| name == *ours);
        !names_bundle && !self.is_kept_out(value)
    }

    /// Whether the value of any secret is in `text`.
    pub fn appear_in(&self, text: &str) -> bool {
        [&self.kept_out, &self.exposed].into_iter().any(|forms| has_any(text.as_ref(), forms))
    }

    fn is_kept_out(&self, value: &OsStr) -> bool {
        has_any(value, &self.kept_out)
    }

    pub(super) fn exposed(&self) -> SecretForms {
        self.exposed.clone()
    }

    /// The certificates that the cell is to trust beside its system's roots.
    pub(super) fn authorities(&self) -> &[Vec<u8>] {
        &self.authorities
    }

    /// The broker that puts values into requests. Only a cell with rules, or with a secret for
    /// `hosts`, has one.
    pub fn broker(&self) -> Option<Arc<Broker>> {
        self.broker.clone()
    }
}

fn has_any(text: &OsStr, forms: &SecretForms) -> bool {
    !forms.is_empty() && forms.scrub(&mut text.as_bytes().to_vec())
}
