# What the far shell runs to remove one copy. Neither rm nor chmod follows a symlink within it.
{
    case ${XDG_STATE_HOME-} in
    /*) top=$XDG_STATE_HOME/hotcell/remote/v1 ;;
    *) top=${HOME:?}/.local/state/hotcell/remote/v1 ;;
    esac
    folder=$top/copies/${copy:?}
    rm -rf "$folder" 2>/dev/null || {
        [ ! -L "$folder" ] && chmod -R u+rwX "$folder"
        rm -rf "$folder"
    } && printf '\n%s\n' "$done"
    exit
}
