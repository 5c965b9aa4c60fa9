package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/urfave/cli/v3"

	"github.com/troupe/troupe/internal/debug/inspect"
	"github.com/troupe/troupe/internal/deploy/jobenv"
	"github.com/troupe/troupe/internal/deploy/natsconn"
	"github.com/troupe/troupe/natsbus"
)

// settings are the nats command's connection flags, and the namespace. The variables are not left to
// the flag library, whose help would print the secrets among them.
var settings = []struct{ flag, variable, usage string }{
	{"server", "NATS_URL", "connect to the NATS servers at `URL`"},
	{"token", "NATS_TOKEN", "log in with `TOKEN`"},
	{"user", "NATS_USER", "log in as `USER`"},
	{"password", "NATS_PASSWORD", "log in with `PASSWORD`"},
	{"creds", "NATS_CREDS", "log in with the credentials in `FILE`"},
	{"nkey", "NATS_NKEY", "log in with the NKey seed in `FILE`"},
	{"tlsca", "NATS_CA", "trust the authorities in `FILE`"},
	{"tlscert", "NATS_CERT", "present the certificate in `FILE`"},
	{"tlskey", "NATS_KEY", "take the certificate's key from `FILE`"},
	{"inbox-prefix", "NATS_INBOX_PREFIX", "take replies on subjects that start with `PREFIX`"},
	{"js-domain", "NATS_JS_DOMAIN", "use the JetStream of `DOMAIN`"},
	{"namespace", "TROUPE_NAMESPACE", "look at the nodes in `NAMESPACE`"},
}

const findingTheServer = `

The server is that of -server or NATS_URL, or else that of the job which you have started on this
host with "troupe run".`

// withConnectionFlags returns the flags of a command that looks at running programs.
func withConnectionFlags(flags ...cli.Flag) []cli.Flag {
	const category = "connection"
	for _, s := range settings {
		flag := &cli.StringFlag{Name: s.flag, Usage: s.usage + " [$" + s.variable + "]", Category: category}
		if s.flag == "server" {
			flag.Aliases = []string{"s"}
		}
		flags = append(flags, flag)
	}
	return append(flags,
		&cli.BoolFlag{Name: "tlsfirst", Usage: "start TLS before the server's greeting [$NATS_TLSFIRST]", Category: category},
		&cli.DurationFlag{
			Name: "timeout", Usage: "take a node for silent after `DURATION`", Category: category,
			Value: inspect.DefaultPatience, Sources: cli.EnvVars("NATS_TIMEOUT"),
		})
}

// A connection is a tool's way to the nodes.
type connection struct {
	*inspect.Client
	bus *natsbus.Bus
	run *runRecord // whose server it is, if it was found that way
}

var errNoServer = errors.New(`there is no server to ask: no job of yours is under "troupe run" on this host, so it may have ended. ` +
	`For one that was started another way, give -server or set NATS_URL. A program that runs alone opens no socket unless TROUPE_LISTEN is set`)

// connect goes by the command's flags and the variables, and by its argument if they name no server.
func connect(ctx context.Context, cmd *cli.Command) (*connection, error) {
	if cmd.Args().Len() > 1 {
		return nil, usageError(cmd, "give one name at most")
	}
	return connectFor(ctx, cmd, cmd.Args().First())
}

// connectFor is connect for the run that has a name, or for any if that is empty.
func connectFor(ctx context.Context, cmd *cli.Command, name string) (*connection, error) {
	if cmd.Duration("timeout") <= 0 {
		return nil, usageError(cmd, "-timeout must be more than 0")
	}
	jobenv.WarnOfUnknown(os.Environ())
	vars := map[string]string{"NATS_TLSFIRST": os.Getenv("NATS_TLSFIRST")}
	for _, s := range settings {
		vars[s.variable] = cmp.Or(cmd.String(s.flag), os.Getenv(s.variable))
	}
	var run *runRecord
	if vars["NATS_URL"] == "" {
		var err error
		if run, err = findRun(name); err != nil {
			return nil, err
		}
		vars = run.Variables
		// A program may choose a namespace that its launcher does not know of.
		vars["TROUPE_NAMESPACE"] = cmp.Or(cmd.String("namespace"), vars["TROUPE_NAMESPACE"])
	}
	var extra []nats.Option
	if cmd.Bool("tlsfirst") {
		extra = append(extra, nats.TLSHandshakeFirst())
	}
	c, err := dial(ctx, vars, cmd.Duration("timeout"), extra...)
	if err == nil {
		c.run = run
	}
	return c, err
}

func dial(ctx context.Context, vars natsconn.Variables, patience time.Duration, extra ...nats.Option) (*connection, error) {
	opts, err := vars.Credentials()
	if err != nil {
		return nil, err
	}
	domain, err := vars.Domain()
	if err != nil {
		return nil, err
	}
	if token := vars.Get("NATS_TOKEN"); token != "" {
		opts = append(opts, nats.Token(token))
	}
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	nc, err := natsconn.Dial(ctx, vars.Get("NATS_URL"), log, append(append(opts, nats.Name("troupe tool")), extra...)...)
	if err != nil {
		return nil, err
	}
	bus, err := natsbus.Open(ctx, nc, natsbus.Config{Namespace: vars.Get("TROUPE_NAMESPACE"), JetStreamDomain: domain, Logger: log})
	if err != nil {
		nc.Close()
		return nil, err
	}
	return &connection{Client: inspect.NewClient(bus, patience), bus: bus}, nil
}

func (c *connection) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = c.bus.Close(ctx) // it has no links, so nothing can be left undelivered
	c.bus.Conn().Close()
}

func (c *connection) nobody() error {
	return fmt.Errorf("no node answered in namespace %q: check -server and -namespace, and that the program is running", c.Namespace())
}
