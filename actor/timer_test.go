package actor_test

import (
	"context"
	"testing"
	"time"

	"github.com/troupe/troupe/actor"
)

func TestTimersFireOnTime(t *testing.T) {
	inBubble(t, func(s *stage) {
		ref, j := s.spawn()
		actor.After(2500*time.Millisecond, ref, (*probe).Note, 1)
		actor.After(time.Second, ref, (*probe).Note, 2)()
		stop := actor.Every(time.Second, ref, (*probe).Note, 3)
		pass(time.Second - 1)
		equal(s, j.messages())
		pass(2*time.Second + 1)
		stop()
		pass(5 * time.Second)
		equal(s, j.messages(), 3, 3, 1, 3)
	})
}

func TestTicksDoNotPileUp(t *testing.T) {
	inBubble(t, func(s *stage) {
		ref, j := s.spawn()
		release := s.hold(ref, j)
		actor.Every(time.Second, ref, (*probe).Note, 1)
		stop := actor.After(time.Second, ref, (*probe).Note, 2)
		pass(5500 * time.Millisecond)
		stop()
		release()
		pass(time.Second)
		equal(s, j.messages(), 1, 1)
	})
}

func TestRestartAndStopCancelTimers(t *testing.T) {
	inBubble(t, func(s *stage) {
		ref, j := s.spawn()
		actor.Every(time.Second, ref, (*probe).Note, 1)
		s.crash(ref)
		actor.Every(time.Second, ref, (*probe).Note, 2)
		pass(time.Second)
		s.finish(ref)
		actor.After(0, ref, (*probe).Note, 3)
		pass(5 * time.Second)
		equal(s, j.messages(), 2)
		equal(s, []int{len(s.deadLetters())}, 0)
	})
}

func TestBadTimersAreDeadLetters(t *testing.T) {
	inBubble(t, func(s *stage) {
		ref, _ := s.spawn()
		actor.Every(0, ref, (*probe).Note, 1)
		actor.After(0, ref, func(*probe, context.Context, int) error { return nil }, 1)
		actor.After(0, ref, (*probe).Note, -1)
		pass(time.Second)
		dead := s.deadLetters()
		s.fails(dead[0].Err, "positive")
		s.fails(dead[1].Err, actor.ErrNotMethod)
		s.fails(dead[2].Err, "note -1")
	})
}

func TestWatchTellsOfTheEndAlone(t *testing.T) {
	inLayouts(t, func(s *stage) {
		watcher, log := s.spawnUnder(s.caller, actor.Mailbox(1, actor.Reject))
		stopped, _ := s.spawn()
		failed, _ := s.spawn(never)
		actor.Watch(stopped, watcher, (*probe).Exited)
		actor.Watch(failed, watcher, (*probe).Exited)
		actor.Watch(failed, watcher, (*probe).Exited)()

		s.crash(stopped)
		s.crash(watcher)
		release := s.hold(watcher, log)
		s.tell(watcher, 1)
		s.finish(stopped)
		release()
		equal(s, []actor.Exit[*probe]{<-log.exits}, actor.Exit[*probe]{Actor: stopped})

		s.crash(failed)
		for range 2 {
			exit := <-log.exits
			equal(s, []actor.Ref[*probe]{exit.Actor}, failed)
			s.fails(exit.Err, "note -1")
			if len(log.exits) > 0 {
				s.Fatal("a stopped watch fired")
			}
			defer actor.Watch(failed, watcher, (*probe).Exited)()
		}
	})
}
