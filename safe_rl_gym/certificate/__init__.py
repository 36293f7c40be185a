"""All that safety rests on."""
