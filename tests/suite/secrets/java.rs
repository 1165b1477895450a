//! Java trusts the cell's CA, and all that it trusts outside.

use hotcell_tests::{IMAGE, Lab};

use super::http2::Http2Site;
use super::{Site, VALUE, stars};

/// Without an argument, it only counts the roots.
const PROGRAM: &str = r#"
import java.net.URI;
import java.net.http.*;
import javax.net.ssl.*;

class Get {
    public static void main(String[] url) throws Exception {
        var factory = TrustManagerFactory.getInstance("PKIX");
        factory.init((java.security.KeyStore) null);
        System.out.println(((X509TrustManager) factory.getTrustManagers()[0]).getAcceptedIssuers().length);
        if (url.length == 0) return;
        var request = HttpRequest.newBuilder(URI.create(url[0])).header("Authorization", System.getenv("TOKEN"));
        var reply = HttpClient.newHttpClient().send(request.build(), HttpResponse.BodyHandlers.ofString());
        System.out.print(reply.version() + " " + reply.body());
    }
}
"#;

/// Makes a store of the kind that JDKs have from 18 on, at `$STORE`, with one root named `own`.
const MAKE_STORE: &str = "mkdir -p $(dirname $STORE) && keytool -importcert -noprompt -alias own \
    -file ~/mock.pem -keystore $STORE -storetype pkcs12 -storepass unused \
    -J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE -J-Dkeystore.pkcs12.macAlgorithm=NONE";

fn java_uses_the_secret(lab: Lab, more: &str) {
    let Some(site) = Http2Site::with(lab, more).filter(|it| it.lab.needs(&["java"])) else {
        return;
    };
    site.lab.write("Get.java", PROGRAM);
    let roots: usize = site.lab.host("java Get.java").ok().parse().unwrap();
    let inside = site.lab.cell("java Get.java $API/java");
    // The cell's CA, and that of `network.ca_files`.
    assert_eq!(inside.ok(), format!("{}\nHTTP_2 <{}>", roots + 2, stars(VALUE)));
    assert!(!inside.stderr.contains("Picked up"), "{inside:#?}");
    assert_eq!(site.heard(), [format!("2.0 GET /java {VALUE}")]);
}

#[test]
fn on_native() {
    java_uses_the_secret(Lab::new(), "");
}

#[test]
fn on_a_remote_machine() {
    Lab::over_ssh().into_iter().for_each(|lab| java_uses_the_secret(lab, ""));
}

#[test]
fn in_the_mounts_of_a_container() {
    let Some(lab) = Lab::on_engine("docker") else { return };
    let same = ["/usr", "/etc/alternatives", "/etc/java-17-openjdk", "/etc/ssl/certs/java"];
    let mounts = same.map(|path| (path, path)).into_iter().chain([("/usr/lib", "/lib")]);
    let mounts =
        mounts.map(|(host, guest)| format!("[[mount]]\nhost = '{host}'\nguest = '{guest}'\n"));
    java_uses_the_secret(lab, &mounts.collect::<String>());
}

/// The names in the store that a cell finds at `path`, which `keytool` also checks.
fn names_in(lab: &Lab, path: &str) -> String {
    lab.cell(&format!("cat {path} >seen")).ok();
    lab.host(
        "keytool -list -keystore seen -storepass changeit | grep -o '^[a-z0-9-]*,' | sort | xargs",
    )
    .ok()
}

#[test]
fn a_newer_jdk_keeps_its_own_roots_and_a_cell_without_a_ca_its_file() {
    let site = Site::on(Lab::new());
    if !site.needs(&["keytool"]) {
        return;
    }
    let store = "~/.sdkman/candidates/java/21/lib/security/cacerts";
    let before = site.host(&format!("STORE={store}; {MAKE_STORE} && cksum <$STORE")).ok();
    assert_eq!(names_in(&site, store), "hotcell-0, hotcell-1, own,");
    site.policy("");
    assert_eq!(site.cell(&format!("cksum <{store}")).ok(), before);
}

/// The image's JDK links to the system's store, as Debian's does.
fn an_image_keeps_its_own_roots(lab: Option<Lab>, engine: &str) {
    let Some(site) = lab.map(Site::on).filter(|site| site.needs(&["keytool"])) else { return };
    let made = site.host(&format!(
        "set -e; mkdir -p ~/layer/jdk/lib/security; cd ~/layer
        STORE=etc/ssl/certs/java/cacerts; {MAKE_STORE}; ln -s /$STORE jdk/lib/security
        made=$({engine} create {IMAGE} none); trap \"{engine} rm $made >&2\" EXIT
        tar -c * | {engine} cp - $made:/; {engine} commit --change 'ENV JAVA_HOME=/jdk' $made"
    ));
    let image = made.ok();
    let policy = site.read("~/.config/hotcell/policy.toml").replace(IMAGE, &image);
    site.write("~/.config/hotcell/policy.toml", policy);
    // The second cell has what the first read from the image.
    let seen = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        [(); 2].map(|()| names_in(&site, "$JAVA_HOME/lib/security/cacerts"))
    }));
    site.host(&format!("{engine} rmi --force {image}"));
    assert_eq!(seen.unwrap(), ["hotcell-0, hotcell-1, own,"; 2]);
}

#[test]
fn in_a_docker_image() {
    an_image_keeps_its_own_roots(Lab::on_engine("docker"), "docker");
}

#[test]
fn in_a_podman_image() {
    an_image_keeps_its_own_roots(Lab::on_engine("podman"), "podman");
}

#[test]
fn on_a_far_engine() {
    an_image_keeps_its_own_roots(Lab::on_far_engine("docker"), "docker");
}
