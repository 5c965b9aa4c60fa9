package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/urfave/cli/v3"

	"github.com/troupe/troupe/internal/deploy/jobenv"
	"github.com/troupe/troupe/internal/deploy/launch"
	"github.com/troupe/troupe/internal/deploy/natsconn"
	"github.com/troupe/troupe/internal/deploy/natsserver"
)

func runCommand() *cli.Command {
	return &cli.Command{
		Name:      "run",
		Usage:     "run a program as one job in several processes",
		ArgsUsage: "PROGRAM [ARGUMENT...]",
		Description: `Starts a NATS server with a random token, unless NATS_URL names one, and a copy of PROGRAM
for each node. Their output is passed on in whole lines, and node 0 gets standard input.
When one fails the others are ended, and its status is the exit status.

With -hosts, -hostfile or -rankfile the nodes start through ssh, one on each host.
PROGRAM must be at the same path there.`,
		StopOnNthArg:              new(1), // what follows PROGRAM is its own
		HideHelpCommand:           true,   // a program may be called help
		DisableSliceFlagSeparator: true,
		Flags: []cli.Flag{
			&cli.IntFlag{Name: "ranks", Aliases: []string{"n", "np"}, Usage: "run `N` ranks, if the program leaves its size open", DefaultText: "one a slot or CPU"},
			&cli.IntFlag{Name: "nodes", Usage: "run `K` processes", DefaultText: "1, or one a host"},
			&cli.BoolFlag{Name: "tag", Usage: "start each line of output with its node"},
			&cli.BoolFlag{Name: "survive", Usage: "keep the other nodes running when one fails, and fail only if all do"},
			&cli.BoolFlag{Name: "embed", Usage: "serve NATS from inside node 0, which saves its messages a hop"},
			&cli.BoolFlag{Name: "direct", Usage: "let busy nodes connect to each other over TCP; -direct=false keeps every message on NATS", DefaultText: "TROUPE_DIRECT, or else on unless NATS_URL names the server"},
			&cli.StringFlag{Name: "hosts", Usage: "run on the hosts in `LIST`, such as a,b or a:8,me@b:4"},
			&cli.StringFlag{Name: "hostfile", Usage: "run on the hosts in `FILE`, with lines such as \"a slots=8\" or \"a:8\"", TakesFile: true},
			&cli.StringFlag{Name: "rankfile", Usage: "place and pin ranks by `FILE`, with lines such as \"rank 0=a slot=1\"", TakesFile: true},
			&cli.StringSliceFlag{Name: "env", Usage: "give every node the variable `NAME` as it is here, or NAME=VALUE"},
			&cli.StringFlag{Name: "ssh", Usage: "log in with `COMMAND`, which is split at spaces", Value: "ssh", Sources: cli.EnvVars("TROUPE_SSH")},
			&cli.StringFlag{Name: "listen", Usage: "serve NATS at `HOST:PORT`", DefaultText: "a free port on loopback, or with hosts on every interface"},
			&cli.StringFlag{Name: "job", Usage: "call the job `NAME`", DefaultText: "a random name"},
			&cli.BoolFlag{Name: "web", Usage: "serve the job's live page on loopback, and print its address"},
		},
		Action: run,
	}
}

// stopSignals end a command. One that the caller has ignored, as nohup does, stays ignored.
func stopSignals() []os.Signal {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) {
		signals = append(signals, syscall.SIGHUP)
	}
	return signals
}

func run(_ context.Context, cmd *cli.Command) (err error) {
	if !cmd.Args().Present() {
		return usageError(cmd, "name a program to run")
	}
	layout, err := readLayout(cmd)
	if err != nil {
		return err
	}
	env, err := sharedEnv(cmd)
	if err != nil {
		return err
	}
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, stopSignals()...)
	defer signal.Stop(signals)

	job := launch.Job{
		Command: cmd.Args().Slice(),
		SSH:     strings.Fields(cmp.Or(strings.TrimSpace(cmd.String("ssh")), "ssh")),
		Tag:     cmd.Bool("tag"),
		Survive: cmd.Bool("survive"),
		Stdin:   os.Stdin,
		Stdout:  os.Stdout,
		Stderr:  os.Stderr,
		Signals: signals,
	}
	if err := checkProgram(job, layout.remote()); err != nil {
		return err
	}

	var address, port string // port is set if remote nodes must work out the address for themselves
	token := rand.Text()
	switch {
	case cmd.Bool("embed") && (layout.remote() || job.Survive || cmd.IsSet("listen")):
		return usageError(cmd, "-embed is for one host, and goes with neither -survive nor -listen")
	case cmd.Bool("embed"):
		if job.Hosted, err = launch.FreeAddress(); err != nil {
			return err
		}
		address = "nats://" + job.Hosted
	case natsconn.Getenv("NATS_URL") == "" || cmd.IsSet("listen"):
		listen := freeLoopbackPort
		if layout.remote() {
			listen = "0.0.0.0:0"
		}
		server, startErr := natsserver.Start(natsserver.Config{Listen: cmp.Or(cmd.String("listen"), listen), Token: token, StoreDir: natsconn.Getenv("TROUPE_STORE")})
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, server.Close()) }()
		at, parseErr := url.Parse(server.URL())
		if parseErr != nil {
			return parseErr
		}
		if isWildcard(at.Hostname()) {
			port = at.Port()
			at.Host = net.JoinHostPort("127.0.0.1", port)
		}
		address = at.String()
	}
	if address != "" {
		env = append(env, connectTo(address, token)...)
		defer recordRun(layout.job.Name, access(env))()
	}
	env = append(env, directEnv(cmd, env, address != "")...)

	if cmd.Bool("web") {
		stop, err := webBeside(access(env))
		if err != nil {
			return fmt.Errorf("-web: %w", err)
		}
		defer stop()
	}

	for i, host := range layout.hosts {
		layout.job.Node = i
		job.Nodes = append(job.Nodes, launch.Node{Host: host, Env: slices.Concat(env, layout.job.Environ()), Server: port})
	}
	if job.Hosted != "" {
		job.Nodes[0].Env = append(job.Nodes[0].Env, "NATS_URL=", "TROUPE_LISTEN="+job.Hosted)
	}
	return job.Run()
}

// directEnv returns the variable that turns direct links on or off, unless the one in env is to stand.
func directEnv(cmd *cli.Command, env []string, ownServer bool) []string {
	given := ""
	for _, variable := range env {
		if value, ok := strings.CutPrefix(variable, "TROUPE_DIRECT="); ok {
			given = strings.TrimSpace(value)
		}
	}
	switch {
	case cmd.IsSet("direct") && !cmd.Bool("direct"):
		return []string{"TROUPE_DIRECT=0"}
	case cmd.IsSet("direct") || ownServer && given == "":
		return []string{"TROUPE_DIRECT=1"}
	}
	return nil
}

// connectTo returns the variables that name one server, and blank any others that the user has set.
func connectTo(server, token string) []string {
	var env []string
	for _, name := range natsconn.VariableNames {
		env = append(env, name+"=")
	}
	return append(env, "NATS_URL="+server, "NATS_TOKEN="+token)
}

// access returns those of the nodes' variables by which a tool reaches them. Of two, the later counts.
func access(env []string) natsconn.Variables {
	vars := natsconn.Variables{}
	for _, variable := range env {
		if name, value, _ := strings.Cut(variable, "="); name == "TROUPE_NAMESPACE" || slices.Contains(natsconn.VariableNames, name) {
			vars[name] = value
		}
	}
	return vars
}

// checkProgram finds out once what every node would fail on.
func checkProgram(job launch.Job, remote bool) error {
	program := job.Command[0]
	if remote {
		program = job.SSH[0]
	}
	_, err := exec.LookPath(program)
	if err == nil {
		return nil
	}
	info, statErr := os.Stat(program)
	if statErr != nil {
		return &launch.ExitError{Status: 127, Reason: err.Error()}
	}
	if info.IsDir() || strings.HasSuffix(program, ".go") {
		return &launch.ExitError{Status: 126, Reason: fmt.Sprintf(`%q is not a program: make one with "go build", and name that`, program)}
	}
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, exec.ErrDot) {
		return &launch.ExitError{Status: 127, Reason: fmt.Sprintf("%v: for the one in this folder, write .%c%s", err, os.PathSeparator, program)}
	}
	return &launch.ExitError{Status: 126, Reason: err.Error()}
}

var (
	busVariables = []string{"TROUPE_NAMESPACE", "TROUPE_VIA_NATS", "TROUPE_DEAD_AFTER", "TROUPE_MAX_MESSAGE", "TROUPE_MAILBOX_BYTES", "TROUPE_DIRECT", "TROUPE_DIRECT_LISTEN"}
	variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
)

// sharedEnv returns the variables that all nodes get. It lists unset ones too, as empty, so that a
// host's login files cannot make its node differ from the rest.
func sharedEnv(cmd *cli.Command) ([]string, error) {
	env := []string{"TROUPE_LISTEN=", "TROUPE_CLUSTER_LISTEN=", "TROUPE_ROUTES="}
	for _, name := range slices.Concat(natsconn.VariableNames, busVariables) {
		env = append(env, name+"="+os.Getenv(name))
	}
	for _, variable := range cmd.StringSlice("env") {
		name, value, set := strings.Cut(variable, "=")
		if !variableName.MatchString(name) {
			return nil, usageError(cmd, "-env: %q is not a variable's name", name)
		}
		if !set {
			if value, set = os.LookupEnv(name); !set {
				return nil, usageError(cmd, "-env: %s is not set here", name)
			}
		}
		env = append(env, name+"="+value)
	}
	return append(env, jobenv.WarnOfUnknown(slices.Concat(os.Environ(), env))), nil
}

func isWildcard(host string) bool { return net.ParseIP(host).IsUnspecified() }
