package launch

import (
	"fmt"
	"strings"
)

// A remote host needs nothing but sshd and a POSIX shell. Its command line is always bootstrap, which
// any login shell reads the same way. The script, with the program's arguments and the secrets, comes
// as the first line of standard input, and so appears in no list of processes. The shell's read takes
// no byte past that line.
//
// A script signals its whole process group, so it must lead one. Under sshd it does already; under a
// forced command, or a substitute for ssh, it may not.
const bootstrap = `exec sh -c 'kill -0 -$$ 2>/dev/null && exec sh -c "$0"; exec setsid sh -c "$0"' 'IFS= read -r script && eval "$script"'`

// ready starts the line by which a script says that it runs. What comes before it is the chatter of
// login files.
const ready = "troupe-ready"

// watchdog runs beside the program. sshd sends no signal when its client goes, but it does close the
// session's input. So the watchdog waits for a lifeline process to end, then asks the session's process
// group to stop, gives the main shell two seconds to report the program's status, and kills the group.
// It holds the session's output open, so when ssh returns nothing is left.
const watchdog = `{ trap : TERM; sh -c %s <&3; trap '' TERM PIPE; kill -s TERM 0; i=0; ` +
	`while [ $i -lt 40 ] && kill -s 0 $$; do sleep 0.05; i=$((i+1)); done; kill -s KILL 0; } 2>/dev/null &`

// nodeScript returns the script that runs a node. It runs in dir if the host has it.
//
// Without input, the lifeline is the session's input, and the launcher stops the node by closing it.
// With input, the end of that only ends the program's input. The lifeline is then a sleeping process,
// named on the ready line for a second session's tetherScript, and the program starts when the launcher
// has sent one more line to say that the tether is in place.
func nodeScript(node Node, dir string, command []string, input bool) string {
	steps := []string{`nl=$(printf '\n.'); nl=${nl%.};`, "cd " + quote(dir) + " 2>/dev/null;"}
	for _, variable := range node.Env {
		steps = append(steps, "export "+quote(variable)+";")
	}
	if node.Server != "" {
		steps = append(steps, `from=${SSH_CONNECTION%% *}; case $from in *:*) from="[$from]";; esac;`,
			`export NATS_URL="nats://$from:"`+quote(node.Server)+";")
	}
	// The program is run by exec so that its name is never taken for one of the shell's own commands.
	program := "(exec"
	for _, arg := range command {
		program += " " + quote(arg)
	}
	program += ") 3<&-"

	steps = append(steps, "trap : TERM; exec 3<&0;")
	if input {
		lifeline := `echo ` + ready + ` $$ "$(uname -n)"; exec sleep 2147483647`
		steps = append(steps, fmt.Sprintf(watchdog, quote(lifeline)), "read -r go || kill -s KILL 0;", program+";")
	} else {
		steps = append(steps, fmt.Sprintf(watchdog, quote("exec cat >/dev/null")), "echo "+ready+";", program+" </dev/null;")
	}
	steps = append(steps, `status=$?; kill -s TERM 0; exit $status`)
	return strings.Join(steps, " ") + "\n"
}

// tetherScript returns the script that ends a node's lifeline when its own input closes, unless it
// gets a line first. A name with several hosts behind it may lead to another one, where the id would
// be a stranger's.
func tetherScript(pid, host string) string {
	return fmt.Sprintf(`[ "$(uname -n)" = %s ] || { echo 'troupe: two logins to this name reached different hosts' >&2; exit 1; }; `+
		`trap '' PIPE; echo %s; read -r done || kill -s KILL %s 2>/dev/null`+"\n", quote(host), ready, quote(pid))
}

var quoter = strings.NewReplacer("'", `'\''`, "\n", `'"$nl"'`)

// quote makes any text one word of a one-line script that has set nl to a newline.
func quote(text string) string { return "'" + quoter.Replace(text) + "'" }
