package launch

import (
	"fmt"
	"io"
	"os"
	"os/exec"
)

// runLocal runs a node on this host, and returns when its process has ended.
func (r *run) runLocal(node int) error {
	name := fmt.Sprintf("node %d", node)
	cmd := exec.Command(r.Command[0], r.Command[1:]...)
	cmd.Env = append(os.Environ(), r.Nodes[node].Env...)
	if node == 0 && r.Stdin != nil {
		cmd.Stdin = r.Stdin
		if isTerminal(r.Stdin) {
			// The nodes are not the terminal's foreground group, and would be stopped for reading it.
			cmd.Stdin = nil
			stdin, err := cmd.StdinPipe()
			if err != nil {
				return cannotStart(name, err)
			}
			go feed(stdin, r.Stdin)
		}
	}
	stdout, err := r.start(cmd, node, r.procs.start)
	if err != nil {
		return cannotStart(name, err)
	}
	r.out.relay(r.Stdout, stdout, r.tag(node))
	return exitError(fmt.Sprintf("%s (pid %d)", name, cmd.Process.Pid), cmd.Wait())
}

// start starts cmd, relays its standard error, and returns its standard output. The pipes are not
// those of package exec, whose Wait would also wait for any child that the process left running.
func (r *run) start(cmd *exec.Cmd, node int, start func(*exec.Cmd) error) (*pipe, error) {
	stderr, stderrEnd, err := r.out.pipe()
	if err != nil {
		return nil, err
	}
	defer stderrEnd.Close()
	r.out.relay(r.Stderr, stderr, r.tag(node))
	stdout, stdoutEnd, err := r.out.pipe()
	if err != nil {
		return nil, err
	}
	defer stdoutEnd.Close()
	cmd.Stdout, cmd.Stderr = stdoutEnd, stderrEnd
	if err := start(cmd); err != nil {
		_ = stdout.file.Close()
		return nil, err
	}
	return stdout, nil
}

func isTerminal(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}

// feed copies the launcher's input to a node until either ends. Nothing waits for it: a read from
// a terminal cannot be interrupted.
func feed(node io.WriteCloser, stdin *os.File) {
	defer node.Close()
	if isTerminal(stdin) {
		awaitForeground(stdin)
	}
	_, _ = io.Copy(node, stdin) // a node need not read all its input
}
