package comm

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
)

func TestAFastRingWakesAReceiverThatIsAboutToPark(t *testing.T) {
	onEachCoreCount(t, func(t *testing.T, node *Node) {
		mustRun(t, node, 2, func(ctx context.Context, c *Comm) (err error) {
			random := rand.New(rand.NewPCG(5, uint64(c.rank)))
			for n := 0; n < 2000 && err == nil; n++ {
				got := n
				if dawdle(random); n%2 == c.rank {
					err = Send(ctx, c, 1-c.rank, 0, &n)
				} else if _, err = Recv(ctx, c, 1-c.rank, 0, &got); err == nil && got != n {
					err = fmt.Errorf("got %d, want %d", got, n)
				}
			}
			if err == nil && !c.box.CanTakeFast(0) {
				return errors.New("the mailbox has no fast ring")
			}
			return err
		})
	})
}
