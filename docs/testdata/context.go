// This file declares what the code in the manual takes for granted.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/checkpoint"
	"github.com/troupe/troupe/collectives/grid"
	"github.com/troupe/troupe/collectives/starforest"
	"github.com/troupe/troupe/collectives/window"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/observe"
	"github.com/troupe/troupe/ranks"
	"github.com/troupe/troupe/topology"
)

var _ = []any{
	errors.Is, fmt.Println, log.Fatal, os.Exit, signal.Notify, syscall.SIGTERM, testing.Short, synctest.Wait, time.Now,
	collectives.Barrier, checkpoint.Open, grid.Block, starforest.New, embedded.Run, troupetest.Run, natsbus.Open, observe.Handler, ranks.Current,
}

var (
	ctx      context.Context
	err      error
	world, c *topology.Comm
	step     func(context.Context, *topology.Comm) error
	w        *window.Window[float64]
	store    *checkpoint.Store
	parts    []checkpoint.Part
	sys      *actor.System
	mux      *http.ServeMux
	parent   actor.Parent
	create   func(context.Context) (*struct{}, error)
	relax    func([]float64)

	n, steps, tag, left, right, owner, account int
	user, item                                 string
	amount                                     float64
	ghosts                                     []int
	cells, halo, balance, boundary             []float64
)
