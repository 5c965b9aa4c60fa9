package launch

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// A remote host needs nothing but a POSIX shell. Its command line is always bootstrap, which any login
// shell reads the same way. All else, with the program's arguments and the secrets, comes as lines of
// standard input, and so appears in no list of processes. The shell's read takes no byte past a line.
//
// The shell signals its whole process group, so it must lead one. Under sshd and Slurm it does already;
// under a forced command, or a substitute for ssh, it may not. Nor may it be process 1, as in a
// container: to kill, -1 means every process.
const bootstrap = `exec sh -c '[ $$ -gt 1 ] || { setsid sh -c "$0"; exit; }; kill -0 -$$ 2>/dev/null && exec sh -c "$0"; exec setsid sh -c "$0"' ` +
	`'IFS= read -r script && eval "$script"'`

// ready starts each line by which the shell answers. What comes before it is the chatter of login files.
const ready = "troupe-ready"

const (
	// stopSignals ask a node to stop.
	stopSignals = "HUP INT QUIT TERM"
	// trapped are the signals that a node may get and its shells must outlive.
	trapped = stopSignals + " USR1 USR2"
)

// loginScript returns the first line of a session. It describes the host, and then runs each further line.
//
// The function fail ends the shell and its helpers, which is what any end before the node's start must do.
//
// The function watch controls the node whose process group is $group. Neither sshd nor Slurm sends a
// signal when the launcher goes, but the input ends. Then watch asks the group to stop, and kills it.
//
// The function targets names the group for kill, and any that the node's own process, $node, has made
// for itself, as timeout does.
//
// The function pause stops the group until the next line. The group has no parent in its session, so
// SIGTSTP would be discarded, and SIGSTOP must come from outside it. Without setsid only the program stops.
//
// The function linger gives the rest of the group its time to stop, which a wrapper's end would cut short.
// The shell's children and grandchildren do not count: with the program gone, they are its own helpers.
func loginScript(carrier Carrier, grace time.Duration) string {
	return oneLine(fmt.Sprintf(`
		nl=$(printf '\n.'); nl=${nl%%.}; group=$$; node=;
		[ $group -gt 1 ] && kill -0 -$group || exit;
		obey() { while IFS= read -r line; do eval "$line"; done; };
		fail() { trap - TERM; kill -TERM 0; exit 1; }; trap fail PIPE TERM;
		targets() { [ -n "$node" ] && kill -0 -$node && [ $(ps -o ppid= -p $node) = $group ] && echo -$node; echo -$group; };
		watch() {
			trap '' PIPE; obey; kill -TERM $(targets); i=0;
			while kill -0 -$group; do [ $i -lt %[1]d ] || { kill -KILL $(targets); break; }; sleep 1; i=$((i+1)); done;
		};
		pause() {
			hold='kill -STOP "$@"; read -r line; kill -CONT "$@"';
			if command -v setsid >/dev/null; then setsid sh -c "$hold" sh $(targets); else set -- $node; eval "$hold"; fi;
		};
		linger() {
			i=0;
			while [ $((i/10)) -lt %[1]d ] && ps -A -o pgid= -o pid= -o ppid= -o stat= |
				awk -v shell=$$ '$1 == shell && $2 != shell && $4 !~ /^Z/ { parent[$2] = $3 }
					END { for (p in parent) if (parent[p] != shell && !(parent[p] in parent && parent[parent[p]] == shell)) exit 0; exit 1 }';
			do sleep 0.1 || { sleep 1; i=$((i+9)); }; i=$((i+1)); done;
		};
		echo "%[2]s $$ $(uname -s) $(uname -m) $(uname -n) %[3]s"; obey; fail`,
		int(math.Ceil(grace.Seconds())), ready, carrier.caller()))
}

// A program is what a node runs and where, as the shell's words.
type program struct {
	dir     string
	command []string
}

// nodeScript returns the line that runs a node, and answers with its process id. It runs in the program's
// folder if the host has it. Once the program has ended, the shell lingers if it was asked to stop. Then a last
// process gives the shell a moment to report the status, and kills the group. It holds the output open, so
// when the carrier returns nothing is left.
//
// Without input, watch runs beside the program and takes the session's input. With input, that is the
// program's, and a second session runs watchScript.
func nodeScript(p program, env []string, input bool) string {
	exports := ""
	if len(env) > 0 {
		exports = "export " + strings.Join(quoteAll(env), " ") + ";"
	}
	watch, stdin := "exec 3<&0; watch <&3 >/dev/null 2>&1 & exec 3<&-;", "</dev/null"
	if input {
		watch, stdin = "", ""
	}
	// The program is run by exec so that its name is never taken for one of the shell's own commands.
	// Its words are expanded before its variables are set, which may have the names of the shell's.
	return fmt.Sprintf(oneLine(`
		cd %[1]s 2>/dev/null || cd;
		trap '' %[2]s; %[3]s trap : %[2]s; asked=:; trap asked=linger %[8]s;
		(set -- %[6]s; %[4]s exec /bin/sh -c 'echo %[5]s $$; exec "$@"' sh "$@") %[7]s;
		status=$?; trap '' %[2]s PIPE; $asked 2>/dev/null;
		{
			kill -TERM 0; i=0;
			while [ $i -lt 200 ] && kill -0 $$; do sleep 0.01 || { sleep 1; i=$((i+99)); }; i=$((i+1)); done;
			kill -KILL 0;
		} 2>/dev/null & exit $status`),
		p.dir, trapped, watch, exports, ready, strings.Join(p.command, " "), stdin, stopSignals)
}

// watchScript returns the line by which a second session controls a node.
func watchScript(group int) string {
	return fmt.Sprintf("group=%d; trap '' %s; echo %s; watch 2>/dev/null; exit", group, trapped, ready)
}

// parseID reads the id of a process or a group from a shell's answer. It refuses the numbers by which
// kill means more than that.
func parseID(text string) (int, error) {
	id, err := strconv.ParseInt(text, 10, 32)
	if err != nil || id <= 1 {
		return 0, fmt.Errorf("the host's shell gave %.40q as its process id", text)
	}
	return int(id), nil
}

// oneLine joins the lines of a script that has no user's text in it.
func oneLine(script string) string { return strings.Join(strings.Fields(script), " ") }

var quoter = strings.NewReplacer("'", `'\''`, "\n", `'"$nl"'`)

// quote makes any text one word of a line for a shell that has run loginScript.
func quote(text string) string { return "'" + quoter.Replace(text) + "'" }

func quoteAll(texts []string) []string {
	words := make([]string, len(texts))
	for i, text := range texts {
		words[i] = quote(text)
	}
	return words
}
