package launch

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/troupe/troupe/internal/deploy/hostfile"
)

// A Carrier is a command that runs a shell on another host, and carries its input, output and status.
type Carrier interface {
	// Program returns the command's name.
	Program() string

	command(hostfile.Host) *exec.Cmd
	// caller returns the shell's word for the address of the launcher's host.
	caller() string
	// inherited returns those of the launcher's variables that the shell gets, and may overwrite with its own.
	inherited() []string
	// turnedAway reports whether a login that failed with this on standard error is worth repeating.
	turnedAway(complaint string) bool
	// failed explains a login that failed.
	failed(hostfile.Host, error) string
}

// SSH logs in with OpenSSH's client.
type SSH struct {
	Command []string      // the program and the user's options
	Silence time.Duration // that a connection must outlast
}

// Program implements Carrier.
func (s SSH) Program() string { return s.Command[0] }

func (s SSH) command(host hostfile.Host) *exec.Cmd {
	// ssh takes the first value of an option, so the user's come first. It cannot ask for a password
	// from outside the terminal's foreground group, and a terminal on the host would alter the bytes.
	// As the master of a shared connection it would not exit with its node; it still uses one that exists.
	args := slices.Concat(s.Command[1:], []string{"-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=20", "-o", "ControlMaster=no",
		"-o", "ServerAliveInterval=15", "-o", fmt.Sprint("ServerAliveCountMax=", max(3, int(math.Ceil(s.Silence.Seconds()/15))))})
	if host.User != "" {
		args = append(args, "-l", host.User)
	}
	if host.Port != 0 {
		args = append(args, "-p", strconv.Itoa(host.Port))
	}
	return exec.Command(s.Program(), append(args, host.Name, bootstrap)...)
}

func (SSH) caller() string { return `${SSH_CONNECTION%% *}` }

func (SSH) inherited() []string { return nil }

var (
	// dropped is what ssh says of a server that is past its MaxStartups.
	dropped = regexp.MustCompile(`exchange_identification|banner exchange.*Broken pipe|Connection (closed|reset) by|MaxStartups`)
	// refused is what it says beside that if the cause is another, and lies at or behind a jump host.
	refused = regexp.MustCompile(`(?i)open failed|denied|resolve|refused|no route|unreachable|timed out|host key|authentication|not found`)
)

func (SSH) turnedAway(complaint string) bool {
	return dropped.MatchString(complaint) && !refused.MatchString(complaint)
}

func (SSH) failed(host hostfile.Host, err error) string {
	return fmt.Sprintf(`ssh failed (%v); check that "ssh %s true" works without asking anything`, err, host.Name)
}

// Slurm starts a step on one host of the allocation that the launcher is in. A step for each node gives
// it its own input, output and status, as a login does.
type Slurm struct {
	Survive bool // the failure of a task or a host is to end nothing else
}

// notForSteps matches the variables that would divert or alter a shell's streams, or bind it as the
// launcher's own step is bound.
var notForSteps = regexp.MustCompile(`^(SLURM_(LABELIO|STD(IN|OUT|ERR)MODE|CPU_BIND\w*)|SRUN_(INPUT|OUTPUT|ERROR))=`)

// Program implements Carrier.
func (Slurm) Program() string { return "srun" }

func (s Slurm) command(host hostfile.Host) *exec.Cmd {
	// Steps overlap so that node 0 can have two, and the launcher may itself run in one.
	args := []string{"--nodes=1", "--ntasks=1", "--ntasks-per-node=1", "--nodelist=" + host.Name, "--overlap",
		"--mpi=none", "--unbuffered", "--quiet", "--chdir=/", "--job-name=troupe"}
	if host.CPUs > 0 {
		args = append(args, fmt.Sprint("--cpus-per-task=", host.CPUs))
	}
	if s.Survive {
		args = append(args, "--no-kill", "--kill-on-bad-exit=0", "--wait=0")
	}
	cmd := exec.Command("srun", append(args, "/bin/sh", "-c", bootstrap)...)
	cmd.Env = slices.DeleteFunc(os.Environ(), notForSteps.MatchString)
	return cmd
}

func (Slurm) caller() string { return "$SLURM_LAUNCH_NODE_IPADDR" }

// likeShellVariable matches a variable that is named as those of the shell's scripts are.
var likeShellVariable = regexp.MustCompile(`^[a-z]+=`)

func (Slurm) inherited() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool { return !likeShellVariable.MatchString(variable) })
}

func (Slurm) turnedAway(string) bool { return false }

func (Slurm) failed(host hostfile.Host, err error) string {
	return fmt.Sprintf(`srun failed (%v); check that "srun -N 1 -n 1 -w %s true" works in this allocation`, err, host.Name)
}
