# npm installs from a registry and runs tests. Two dev servers reload, after a change from within and
# after a save on the host. pnpm installs too, where it is on PATH.

prepare() {
    mkdir -p ~/made/package
    echo '{"name":"tiny","version":"1.0.0","bin":"cli.js","scripts":{"postinstall":"touch built"}}' \
        >~/made/package/package.json
    echo 'exports.twice = n => 2 * n' >~/made/package/index.js
    printf '#!/usr/bin/env node\nconsole.log("tiny runs")\n' >~/made/package/cli.js
    tar czf "$SERVED/tiny.tgz" -C ~/made package
    sum=$(sha1sum "$SERVED/tiny.tgz" | cut -c-40)
    cat >"$SERVED/tiny" <<END
{"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "tiny",
 "version": "1.0.0", "bin": {"tiny": "cli.js"}, "hasInstallScript": true,
 "dist": {"tarball": "$REGISTRY/tiny.tgz", "shasum": "$sum"}}}}
END
    printf 'registry=%s\naudit=false\nfund=false\nupdate-notifier=false\n' "$REGISTRY" >~/.npmrc
    echo 'exports.text = "saved on the host"' >"$SERVED/message.js"

    echo '{"name": "app", "scripts": {"test": "node --test --test-reporter=dot"}}' >package.json
    echo 'exports.text = "first"' >message.js
    cat >app.test.js <<END
require("node:test")("twice", () => require("node:assert").equal(require("tiny").twice(2), 4))
END
    cat >server.js <<END
const { text } = require("./message")
require("http").createServer((_, reply) => reply.end(text)).listen(process.argv[2], "127.0.0.1")
END
    if command -v pnpm; then
        for project in with-pnpm ~/other; do
            mkdir "$project" && echo '{"dependencies": {"tiny": "1"}}' >"$project/package.json"
        done
        pnpm --dir ~/other install
    fi
}

free_port() {
    node -e 'const s = net.createServer().listen(0, () => s.close(console.log(`${s.address().port}`)))'
}

# Waits until both servers give these words.
served() {
    for url in "127.0.0.1:$restarting" "127.0.0.1:$bundling/message.js"; do
        timeout 60 sh -c "until curl -s $url | grep -q '$1'; do sleep 0.1; done"
    done
    echo "both serve: $1"
}

work() {
    echo "Node $(node -v), npm $(npm -v), esbuild $(esbuild --version)$(pnpm -v 2>&- | sed 's/^/, pnpm /')"
    npm install tiny
    npm ci
    ls node_modules/tiny
    npx tiny
    npm test

    restarting=$(free_port) bundling=$(free_port)
    node --watch server.js "$restarting" &>/dev/null &
    esbuild message.js --bundle --outdir=out --watch=forever --serve="127.0.0.1:$bundling" \
        &>/dev/null &
    trap 'kill $(jobs -p)' EXIT
    served first
    echo 'exports.text = "changed within"' >message.js
    served "changed within"
    curl -sf "$REGISTRY/save/message.js"
    served "saved on the host"

    if [[ -d with-pnpm ]]; then
        (cd with-pnpm && pnpm install --reporter=silent && pnpm exec tiny && pnpm store path)
    fi
}

follow_up() {
    npm ls
    if [[ -d with-pnpm ]]; then
        (cd with-pnpm && pnpm remove tiny --reporter=silent && cat package.json)
    fi
}
