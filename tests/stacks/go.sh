# Go fetches one module from a proxy and has another in the host's cache. It builds, also with cgo,
# and tests.

prepare() {
    for name in cached fetched; do
        module=site.test/$name at=$SERVED/site.test/$name/@v
        mkdir -p ~/made/"$module@v1.0.0" "$at"
        echo "module $module" | tee ~/made/"$module@v1.0.0/go.mod" >"$at/v1.0.0.mod"
        printf 'package %s\n\nconst Name = "%s"\n' $name $name >~/made/"$module@v1.0.0/name.go"
        echo v1.0.0 >"$at/list"
        echo '{"Version": "v1.0.0"}' >"$at/v1.0.0.info"
        (cd ~/made && python3 -c 'import sys, zipfile
with zipfile.ZipFile(sys.argv[1], "w") as archive:
    for name in sys.argv[2:]: archive.write(name)' "$at/v1.0.0.zip" "$module@v1.0.0"/*)
    done
    go env -w GOPROXY="$REGISTRY" GOSUMDB=off CC=gcc CGO_ENABLED=1
    go mod init app
    go get site.test/cached@v1.0.0
    rm "$SERVED/site.test/cached/@v/v1.0.0.zip"
    cat >main.go <<END
package main

// int twice(int n) { return 2 * n; }
import "C"
import (
	"fmt"
	"site.test/cached"
	"site.test/fetched"
)

func main() { fmt.Println(cached.Name, fetched.Name, C.twice(2)) }
END
    cat >main_test.go <<END
package main

import (
	"net"
	"os"
	"testing"
)

func TestFilesAndSockets(t *testing.T) {
	if err := os.WriteFile(t.TempDir()+"/file", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := net.Listen("tcp", "localhost:0"); err != nil {
		t.Fatal(err)
	}
}
END
    git add -A && git commit -qm first
}

work() {
    go version
    go mod tidy
    go vet
    go build && ./app
    go version -m app | grep -E 'dep|vcs.modified'
    go test -v
    go mod verify
}

follow_up() {
    ./app
    go run . 2>&1 | grep -v downloading
}
