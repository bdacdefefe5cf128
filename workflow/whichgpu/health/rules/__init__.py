"""The rules. Each looks at one thing, and yields a finding where there is something to say."""

from whichgpu.health.rules import cards, gaps, identity, links, load, system

RULES = (*identity.RULES, *cards.RULES, *links.RULES, *load.RULES, *system.RULES, *gaps.RULES)
