package launch

import (
	"cmp"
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
			// The nodes are not the terminal's foreground group, and cannot read it.
			cmd.Stdin = nil
			stdin, err := cmd.StdinPipe()
			if err != nil {
				return cannotStart(name, err)
			}
			go feed(r.stopping, stdin, r.Stdin)
		}
	}
	if r.raw() { // it can then see that it has a terminal, and how wide that is
		cmd.Stdout, cmd.Stderr = r.out.stdout.ifTerminal(), r.out.stderr.ifTerminal()
	}
	stdout, stderr, err := r.start(cmd, r.procs.start)
	if err != nil {
		return cannotStart(name, err)
	}
	outputs := []<-chan struct{}{r.out.relay(r.stream(node, r.out.stdout), stdout), r.out.relay(r.stream(node, r.out.stderr), stderr)}
	err = cmd.Wait()
	if r.stopping.Err() != nil { // a wrapper may have ended while its child is still saving
		for _, ended := range append(outputs, r.emptied()) {
			select {
			case <-ended:
			case <-r.grace.Done():
			}
		}
	}
	return exitError(fmt.Sprintf("%s (pid %d)", name, cmd.Process.Pid), err)
}

// start starts cmd, and returns its standard output and standard error, which are empty if cmd has its own.
// The pipes are not those of package exec, whose Wait would also wait for any child that the process left running.
func (r *run) start(cmd *exec.Cmd, start func(*exec.Cmd) error) (stdout, stderr *pipe, err error) {
	stderr, stderrEnd, err := r.out.pipe()
	if err != nil {
		return nil, nil, err
	}
	defer stderrEnd.Close()
	stdout, stdoutEnd, err := r.out.pipe()
	if err != nil {
		_ = stderr.Close()
		return nil, nil, err
	}
	defer stdoutEnd.Close()
	cmd.Stdout, cmd.Stderr = cmp.Or[io.Writer](cmd.Stdout, stdoutEnd), cmp.Or[io.Writer](cmd.Stderr, stderrEnd)
	if err := start(cmd); err != nil {
		_, _ = stdout.Close(), stderr.Close()
		return nil, nil, err
	}
	return stdout, stderr, nil
}
