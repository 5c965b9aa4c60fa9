package main

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/topology"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestComponentsBecomeCommunicators(t *testing.T) {
	for ranks, want := range map[int]string{
		1: "links []\n  group of 1: [0]\nlinks []\n  group of 1: [0]\n",
		8: `links [[3 6] [2 0] [4 4] [6 4]]
  group of 2: [0 2]
  group of 1: [1]
  group of 3: [3 4 6]
  group of 1: [5]
  group of 1: [7]
links [[3 6] [2 0] [4 4] [6 4] [1 4] [3 2] [0 3] [3 7]]
  group of 7: [0 1 2 3 4 6 7]
  group of 1: [5]
`,
	} {
		troupetest.Run(t, ranks, func(ctx context.Context, world *topology.Comm) error {
			var stdout strings.Builder
			err := run(ctx, world, 1, &stdout)
			if err == nil && world.Rank() == 0 && stdout.String() != want {
				err = fmt.Errorf("got\n%swant\n%s", &stdout, want)
			}
			return err
		})
	}
}
