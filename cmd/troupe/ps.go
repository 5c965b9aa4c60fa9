package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/printable"
	"github.com/troupe/troupe/internal/report/snapshot"
	"github.com/troupe/troupe/internal/report/waitfor"
)

func psCommand() *cli.Command {
	return &cli.Command{
		Name:            "ps",
		Usage:           "list nodes, jobs, communicators, pools, keyed actors and links",
		ArgsUsage:       "[JOB | POOL]",
		Description:     "With a name, lists each rank's node, state, mailbox depth and restarts." + findingTheServer,
		HideHelpCommand: true,
		Flags:           withConnectionFlags(jsonFlag()),
		Action:          ps,
	}
}

func jsonFlag() cli.Flag { return &cli.BoolFlag{Name: "json", Usage: "print JSON"} }

// look returns the view of all nodes, with only the jobs and pools that the argument names, if any.
func look(ctx context.Context, cmd *cli.Command, locate bool) (*snapshot.View, error) {
	c, err := connect(ctx, cmd)
	if err != nil {
		return nil, err
	}
	defer c.close()
	view, err := c.Look(ctx, locate)
	switch {
	case err != nil:
		return nil, err
	case len(view.Nodes) == 0:
		return nil, c.nobody()
	case !cmd.Args().Present():
		return view, nil
	}
	return view, narrow(view, cmd.Args().First())
}

// narrow leaves only the jobs and pools that have a name.
func narrow(view *snapshot.View, name string) error {
	var known []string
	for _, g := range view.Groups {
		known = append(known, strconv.Quote(g.Name))
	}
	view.Jobs = slices.DeleteFunc(view.Jobs, func(j snapshot.Job) bool { return j.Name != name })
	view.Pools = slices.DeleteFunc(view.Pools, func(p snapshot.Pool) bool { return p.Name != name })
	if len(view.Jobs)+len(view.Pools) == 0 {
		known = slices.Compact(known)
		return fmt.Errorf("no job or pool is named %q; running: %s", name, cmp.Or(strings.Join(known[:min(len(known), 20)], ", "), "none"))
	}
	return nil
}

func ps(ctx context.Context, cmd *cli.Command) error {
	view, err := look(ctx, cmd, false)
	if err != nil {
		return err
	}
	named := cmd.Args().Present()
	if cmd.Bool("json") {
		for _, g := range view.Groups {
			if g.Why = nil; !named {
				g.Ranks = nil
			}
		}
		return printJSON(view)
	}
	out := &tables{w: tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)}
	if named {
		for kind, g := range view.Groups {
			out.ranks(kind, g)
		}
		out.keys(view)
		out.busiestKeys(view)
	} else {
		out.overview(view)
	}
	return out.w.Flush()
}

func printJSON(v any) error {
	data, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	_, err = os.Stdout.Write(append(printable.JSON(data), '\n'))
	return err
}

// tables writes tables with empty lines between them. Every cell is made printable.
type tables struct {
	w       *tabwriter.Writer
	started bool
	header  string // of the table whose first row has not come
}

func (t *tables) begin(header string) { t.header = header }

func (t *tables) row(cells ...any) {
	if t.header != "" {
		if t.started {
			_, _ = io.WriteString(t.w, "\n") // Flush reports an error
		}
		fmt.Fprintln(t.w, t.header)
		t.started, t.header = true, ""
	}
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = cmp.Or(printable.Text(fmt.Sprint(cell)), "-")
	}
	fmt.Fprintln(t.w, strings.Join(texts, "\t"))
}

const (
	mostComms = 32 // communicators of a job that the overview lists
	mostPeers = 4  // nodes that it names in one row of links
)

func (t *tables) overview(v *snapshot.View) {
	t.begin("NODE\tSTATE\tHOST\tPID\tUP\tRANKS\tACTORS")
	for _, n := range v.Nodes {
		if n.Silent {
			t.row(n.Name, "silent", "", "", "", n.Ranks, "")
		} else {
			t.row(n.Name, "up", n.Host, n.PID, seconds(n.Uptime), n.Ranks, n.Actors)
		}
	}
	t.begin("NAME\tKIND\tRANKS\tNODES\tMAILBOX\tRESTARTS\tSTATES")
	for kind, g := range v.Groups {
		t.row(g.Name, kind, g.Size, len(g.Nodes), g.Mailbox, g.Restarts, states(g))
	}
	t.keys(v)
	t.begin("JOB\tCOMMUNICATOR\tSIZE\tMAILBOX\tMEMBERS")
	for _, j := range v.Jobs {
		for _, c := range j.Comms[:min(len(j.Comms), mostComms)] {
			if c.Revoked {
				c.Name += " (revoked)"
			}
			t.row(j.Name, c.Name, c.Size, c.Mailbox, fault.Ranks(c.Ranks))
		}
		if more := len(j.Comms) - mostComms; more > 0 {
			t.row(j.Name, fmt.Sprintf("and %d more", more), "", "", "")
		}
	}
	t.begin("FROM\tTO\tPATH\tWHY NOT DIRECT")
	for _, p := range v.Paths {
		var to []string
		for _, i := range p.To[:min(len(p.To), mostPeers)] {
			to = append(to, v.Nodes[i].Name)
		}
		if more := len(p.To) - mostPeers; more > 0 {
			to = append(to, fmt.Sprintf("and %d more", more))
		}
		t.row(v.Nodes[p.From].Name, strings.Join(to, ", "), p.Path, p.Reason)
	}
}

func (t *tables) ranks(kind string, g *snapshot.Group) {
	t.begin(fmt.Sprintf("%s: %s\nRANK\tNODE\tSTATE\tMAILBOX\tRESTARTS\tWAITED\tIN", title(kind, g), states(g)))
	for _, r := range g.Ranks {
		t.row(r.Rank, r.Node, r.State, r.Mailbox, r.Restarts, waited(r.Call, r.Waited), r.Call)
	}
}

func (t *tables) keys(v *snapshot.View) {
	t.begin("SET\tACTIVE KEYS\tUNSAVED WRITES\tUNDELIVERED POSTS\tOVERDUE REMINDERS\tBUSIEST")
	for _, p := range v.Pools {
		if k, busiest := p.Keys, ""; k != nil {
			if len(k.Busiest) > 0 {
				busiest = k.Busiest[0].Key
			}
			t.row(p.Name, k.Active, k.Unsaved, k.Posts, k.Overdue, busiest)
		}
	}
	t.begin("SET\tFAILING KEYS\tSUCH AS\tNODE\tCAUSE")
	for _, p := range v.Pools {
		if k := p.Keys; k != nil && k.Failure != nil {
			t.row(p.Name, k.Failing, k.Failure.Key, k.Failure.Node, k.Failure.Cause)
		}
	}
}

func (t *tables) busiestKeys(v *snapshot.View) {
	t.begin("KEY\tSHARD\tMAILBOX\tHANDLED\tWAITED\tIN")
	for _, p := range v.Pools {
		if p.Keys == nil {
			continue
		}
		for _, k := range p.Keys.Busiest {
			t.row(k.Key, k.Shard, k.Mailbox, k.Handled, waited(k.Call, k.Waited), k.Call)
		}
	}
}

func waited(call string, s float64) string {
	if call == "" {
		return ""
	}
	return seconds(s)
}

func title(kind string, g *snapshot.Group) string {
	noun := "rank"
	if kind == "keyed" {
		noun = "shard"
	}
	return fmt.Sprintf("%s %s, %s on %s", kind, printable.Text(g.Name), fault.Count(g.Size, noun), fault.Count(len(g.Nodes), "node"))
}

// states words how many ranks are in each state, the commonest first.
func states(g *snapshot.Group) string {
	var words []string
	for _, state := range slices.SortedFunc(maps.Keys(g.States), func(a, b string) int {
		return cmp.Or(g.States[b]-g.States[a], cmp.Compare(a, b))
	}) {
		words = append(words, fmt.Sprintf("%d %s", g.States[state], state))
	}
	return strings.Join(words, ", ")
}

func seconds(s float64) string { return waitfor.Duration(time.Duration(s * float64(time.Second))) }
