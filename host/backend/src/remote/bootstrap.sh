# What the far shell runs. It is one command, so the shell has read all of it
# before the brain, which waits for a line from `say`, sends anything else.
{
    say() { printf '\n%s %s\n' "$mark" "$*"; }
    holds_hands() {
        [ -f "$1" ] && sum=$({ sha256sum || shasum -a 256; } <"$1") && [ "${sum%% *}" = "$digest" ]
    }
    [ -t 0 ] && say terminal && exit
    [ "$(uname -sm)" = "$machine" ] || { say foreign "$(uname -sm)" && exit; }
    case ${XDG_STATE_HOME-} in
    /*) top=$XDG_STATE_HOME/hotcell/remote/v1 ;;
    *) top=${HOME:?}/.local/state/hotcell/remote/v1 ;;
    esac
    hands=$top/hands/$digest/hotcell-hands
    if ! holds_hands "$hands"; then
        (
            umask 077
            mkdir -p "${hands%/*}" && part=$(mktemp "$hands.XXXXXX") || exit
            say send
            head -c "$size" >"$part" && holds_hands "$part" && chmod 500 "$part" &&
                mv -f "$part" "$hands" && exit
            rm -f "$part"
            exit 1
        ) || { say unstored && exit; }
    fi
    say ready
    cd / && exec env -i PATH="$PATH" HOME="${HOME-}" \
        ${XDG_RUNTIME_DIR:+"XDG_RUNTIME_DIR=$XDG_RUNTIME_DIR"} \
        ${DBUS_SESSION_BUS_ADDRESS:+"DBUS_SESSION_BUS_ADDRESS=$DBUS_SESSION_BUS_ADDRESS"} \
        "$hands" remote "$top"
}
