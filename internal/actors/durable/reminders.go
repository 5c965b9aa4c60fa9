package durable

import (
	"cmp"
	"slices"

	"github.com/troupe/troupe/internal/encoding/record"
)

// removes reports whether the change ends a reminder that the record has.
func (c *Change) removes(old *record.Reminder) bool {
	return old.Number == c.Fired || slices.ContainsFunc(c.Reminders, func(r record.Reminder) bool { return r.Name == old.Name })
}

// commitReminders expects at most one entry for a name in the change.
func (m *Machine) commitReminders(c *Change, now Time) {
	if len(c.Reminders) == 0 && c.Fired == 0 {
		return
	}
	all := slices.DeleteFunc(m.record.Reminders, func(old record.Reminder) bool {
		ends := c.removes(&old)
		if ends {
			delete(m.reminding, old.Number)
		}
		return ends
	})
	for _, r := range c.Reminders {
		if r.Method != "" {
			r.Number = m.tick(now)
			all = append(all, r)
		}
	}
	slices.SortStableFunc(all, func(a, b record.Reminder) int { return cmp.Compare(a.At, b.At) })
	if m.record.Reminders = all; len(m.reminding) == 0 {
		m.reminding = nil
	}
}

func (m *Machine) advanceReminders(now Time) {
	for _, r := range m.record.Reminders {
		if !m.due(r.At, now) {
			return
		}
		attempt := m.reminding[r.Number]
		if attempt == nil {
			if m.reminding == nil {
				m.reminding = map[Time]*retry{}
			}
			attempt = new(retry)
			m.reminding[r.Number] = attempt
		}
		if !attempt.busy && m.due(attempt.at, now) {
			attempt.busy = true
			m.env.Fire(r)
		}
	}
}

// HasReminder reports whether there is one of that name.
func (m *Machine) HasReminder(name string) bool {
	return slices.ContainsFunc(m.record.Reminders, func(r record.Reminder) bool { return r.Name == name })
}

// Pending reports whether a reminder that was fired is still to be handled.
func (m *Machine) Pending(number Time) bool { return m.reminding[number] != nil }

// Failed says that a reminder was not handled. It stays, and is fired again after a pause. Failed returns
// how many attempts in a row have failed.
func (m *Machine) Failed(number Time) (failures int) {
	attempt := m.reminding[number]
	if attempt == nil {
		return 0
	}
	attempt.fail(m.env.Now())
	m.advance()
	return int(attempt.failures)
}
