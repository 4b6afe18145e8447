"""The kinds of symptom. A diagnosis finds one, which says where time went. A rule answers it with a change."""
