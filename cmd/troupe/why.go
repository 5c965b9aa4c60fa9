package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/troupe/troupe/internal/encoding/printable"
	"github.com/troupe/troupe/internal/report/waitfor"
)

func whyCommand() *cli.Command {
	return &cli.Command{
		Name:      "why",
		Usage:     "explain who waits for whom",
		ArgsUsage: "[JOB | POOL]",
		Description: `Says in a few lines what the ranks of each job wait for, and names cycles, stragglers,
silent nodes, failed ranks, a failed job's error, and actors that have failed, are full, or keep
messages waiting. Of keyed actors it names the busiest, and what is not yet saved,
delivered or handled.` + findingTheServer,
		HideHelpCommand: true,
		Flags:           withConnectionFlags(jsonFlag()),
		Action:          why,
	}
}

// An explanation is what why says of one job or pool.
type explanation struct {
	Kind     string            `json:"kind"`
	Name     string            `json:"name"`
	Error    string            `json:"error,omitempty"`
	Findings []waitfor.Finding `json:"findings"`
}

func why(ctx context.Context, cmd *cli.Command) error {
	view, err := look(ctx, cmd, true)
	if err != nil {
		return err
	}
	var text strings.Builder
	answer := struct {
		Groups []explanation `json:"groups"`
		Silent []string      `json:"silent_nodes"`
	}{[]explanation{}, []string{}}
	for kind, g := range view.Groups {
		if len(g.Why) == 0 {
			continue
		}
		answer.Groups = append(answer.Groups, explanation{kind, g.Name, g.Error, g.Why})
		fmt.Fprintln(&text, title(kind, g))
		if g.Error != "" {
			fmt.Fprintln(&text, "  error:", printable.Text(g.Error))
		}
		for _, f := range g.Why {
			fmt.Fprintln(&text, " ", printable.Text(f.Text))
		}
	}
	if len(answer.Groups) == 0 {
		fmt.Fprintln(&text, "no job is running, no rank of a pool has failed, and no message waits behind a method")
	}
	for _, n := range view.Nodes {
		if n.Silent {
			answer.Silent = append(answer.Silent, n.Name)
		}
		if n.Silent && n.Ranks == 0 { // or else its job has named it
			fmt.Fprintf(&text, "node %s is silent\n", printable.Text(n.Name))
		}
	}
	if cmd.Bool("json") {
		return printJSON(answer)
	}
	_, err = os.Stdout.WriteString(text.String())
	return err
}
