# Maven fetches from a mirror of Debian's repository, beyond what the host has. It compiles, tests in
# a forked JVM and packs a jar.

prepare() {
    ln -s /usr/share/maven-repo "$SERVED/maven"
    mkdir -p ~/.m2 src/{main,test}/java
    cat >~/.m2/settings.xml <<END
<settings><mirrors>
  <mirror><id>debian</id><mirrorOf>*</mirrorOf><url>$REGISTRY/maven</url></mirror>
</mirrors></settings>
END
    plugins=$(for name in maven-{resources,compiler,surefire,jar}-plugin; do
        version=$(ls "$SERVED/maven/org/apache/maven/plugins/$name" | sort -V | head -n1)
        echo "<plugin><artifactId>$name</artifactId><version>$version</version></plugin>"
    done)
    cat >pom.xml <<END
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>test.site</groupId><artifactId>app</artifactId><version>1</version>
  <properties>
    <maven.compiler.source>17</maven.compiler.source>
    <maven.compiler.target>17</maven.compiler.target>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>
  <dependencies><dependency>
    <groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version><scope>test</scope>
  </dependency></dependencies>
  <build><plugins>$plugins</plugins></build>
</project>
END
    cat >src/main/java/App.java <<END
public class App {
    public static void main(String[] arguments) { System.out.println("the app runs"); }
}
END
    cat >src/test/java/AppTest.java <<END
import java.net.*;
import java.nio.file.Files;

public class AppTest {
    @org.junit.Test public void files() throws Exception {
        Files.delete(Files.createTempFile("app", null));
    }
    @org.junit.Test public void sockets() throws Exception {
        try (var server = new ServerSocket(0)) {
            new Socket("localhost", server.getLocalPort()).close();
        }
    }
}
END
    maven compile
    rm -r target
}

# Java takes the home folder from passwd, and not from HOME.
maven() {
    MAVEN_OPTS=-Duser.home=$HOME mvn --batch-mode --no-transfer-progress "$@"
}

work() {
    echo "$(java --version | sed -n 1p), $(mvn --batch-mode -v 2>&1 | grep -o 'Maven [0-9.]\+')"
    maven package
    java -cp target/app-1.jar App
}

follow_up() {
    jar tf target/app-1.jar | LC_ALL=C sort
    maven --offline compile
}
