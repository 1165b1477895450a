# Starts the shell $1, or the nearest that the cell has, with a prompt that names the cell.
unset HOTCELL_SHELL
for SHELL in "$1" "${1##*/}" bash sh; do
    SHELL=$(command -v "$SHELL") && break
done
export SHELL
case ${SHELL##*/} in
bash)
    # The system's start-up file sets PS1 after us.
    export PROMPT_COMMAND='[[ $PS1 = *"(hotcell) "* ]] || PS1="(hotcell) $PS1"'
    ;;
zsh)
    # Without start-up files of the person's, it would first offer to write some.
    PS1='(hotcell) %~ %# ' exec "$SHELL" -f
    ;;
fish)
    exec "$SHELL" -C 'functions -c fish_prompt usual_prompt
        function fish_prompt; printf "(hotcell) "; usual_prompt; end'
    ;;
*)
    export PS1='(hotcell) $ '
    ;;
esac
exec "$SHELL"
