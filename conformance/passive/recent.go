package passive

// generation is how many entries a recent map is sure to keep.
const generation = 16 << 10

// recent is a map that forgets what has not been put for a long time. Forgetting
// may only ever cost a finding, never make one.
type recent[K comparable, V any] struct{ young, old map[K]V }

func (r *recent[K, V]) get(key K) V {
	if value, ok := r.young[key]; ok {
		return value
	}
	return r.old[key]
}

func (r *recent[K, V]) put(key K, value V) {
	if r.young == nil || len(r.young) == generation {
		r.old, r.young = r.young, map[K]V{}
	}
	r.young[key] = value
}

func (r *recent[K, V]) remove(key K) {
	delete(r.young, key)
	delete(r.old, key)
}
