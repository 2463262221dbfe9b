package bucket

// queue is first in, first out.
type queue[T any] struct {
	items []T
	head  int
}

func (q *queue[T]) len() int { return len(q.items) - q.head }

func (q *queue[T]) push(t T) {
	if len(q.items) == cap(q.items) && q.head > len(q.items)/2 {
		kept := copy(q.items, q.items[q.head:])
		clear(q.items[kept:])
		q.items, q.head = q.items[:kept], 0
	}
	q.items = append(q.items, t)
}

func (q *queue[T]) pop() (t T, ok bool) {
	if q.len() == 0 {
		return t, false
	}
	t, q.items[q.head] = q.items[q.head], t
	if q.head++; q.len() == 0 {
		q.items, q.head = q.items[:0], 0
	}
	return t, true
}

// oldest returns what pop would. The queue must not be empty.
func (q *queue[T]) oldest() T { return q.items[q.head] }

// popNewest takes back the latest push. The queue must not be empty.
func (q *queue[T]) popNewest() (t T) {
	last := len(q.items) - 1
	t, q.items[last] = q.items[last], t
	q.items = q.items[:last]
	return t
}
