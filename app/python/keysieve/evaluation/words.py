"""Everyday words for generated prompts."""

_ADJECTIVES = """
    amber ancient bitter blunt brave bright brisk bronze calm careful cheerful chilly clever cloudy clumsy cosy crimson
    crooked curious damp distant dizzy drowsy dusty eager early elegant empty faint famous fierce fragile frozen gentle
    gloomy golden graceful greedy hasty heavy hollow honest humble hungry icy jolly lively lonely loyal lucky mellow
    merry mighty modest muddy narrow nervous nimble noisy orange patient plain polite proud purple quiet rapid rough
    rusty salty scarlet shallow shiny silent silver simple sleepy slender smooth solemn spicy steady stormy sturdy
    sunny tender thirsty tidy timid tiny violet weary wicked wooden yellow young
"""

_NOUNS = """
    acorn airport almond anchor apple apron arrow attic badger bakery balloon bamboo banana barrel basket beach beetle
    bicycle biscuit blanket bottle boulder bracelet bridge bucket butter button cabbage cabin camel camera candle canoe
    canyon carpet carrot castle cellar chapel cheese cherry chimney circus cliff clock coconut coffee collar comet
    compass copper cottage cradle crayon cricket crystal curtain cushion daisy desert diamond dinner doctor dolphin
    donkey dragon drawer eagle elbow engine envelope fabric factory falcon farmer feather fence ferry fiddle finger
    flower forest fossil fountain garage garden garlic ginger giraffe glacier glove goose granite guitar hammer harbour
    harvest hazel helmet heron honey horizon hotel island ivory jacket jungle kettle kitchen kitten ladder lagoon
    lantern lawyer leather lemon leopard letter library lizard lobster magnet mango maple marble market meadow melon
    mirror monkey morning mountain museum mustard napkin necklace noodle ocean office olive onion orchard orchid otter
    oyster paddle palace panther parcel parrot peach pebble pencil penguin pepper piano picnic pigeon pillow pilot
    pirate planet pocket potato puddle pumpkin puzzle rabbit radish railway raisin raven ribbon river rocket saddle
    saffron sailor salmon sandal saucer school shadow shovel silk sister soldier sparrow spider sponge spoon squirrel
    stable statue stove summer sweater table teacher temple theatre thimble thunder ticket tiger timber tomato tower
    tractor trumpet tulip tunnel turnip turtle umbrella uncle valley velvet village vinegar violin volcano wagon wallet
    walnut walrus weasel whale whistle willow window winter wizard yacht zebra
"""

ADJECTIVES = _ADJECTIVES.split()
NOUNS = _NOUNS.split()
