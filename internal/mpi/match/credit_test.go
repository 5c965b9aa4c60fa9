package match

import (
	"math/rand/v2"
	"testing"
)

func TestSenderWaitsExactlyWhileItsShareIsFull(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		share := 1 + random.Int64N(1000)
		var (
			account    ledger
			mailbox    []int64
			used, held int64
		)
		for step := range 500 {
			if used < share && random.IntN(3) > 0 {
				cost := 1 + random.Int64N(300)
				mailbox = append(mailbox, cost)
				held += cost
				used += cost - account.arrive(cost, share)
			} else if len(mailbox) > 0 {
				held -= mailbox[0]
				used -= account.consume(mailbox[0], share)
				mailbox = mailbox[1:]
			}
			if (used >= share) != (held >= share) {
				t.Fatalf("seed %d, step %d: the sender counts %d of %d, the mailbox holds %d", seed, step, used, share, held)
			}
		}
	}
}
