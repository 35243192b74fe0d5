# The shipped pretrained/encoder: what SigLIP sees in rendered views, distilled into the point encoder without any label.
# --data needs only a folder unlabelled/.
base: small
task: align
model:
  template: a 3d model of a {}
  encoder: {dropout: 0}
  text:
    name: google/siglip-base-patch16-224
    fallback: false
    words: [
      airplane, alarm clock, anchor, animal, antenna, anvil, apple, aquarium, arch, armchair, arrow, axe, backpack, bag,
      ball, balloon, banana, banner, barn, barrel, basket, bathtub, battery, bear, bed, bell, bench, bicycle, bin,
      binoculars, bird, blender, block, boat, bolt, bone, book, bookcase, boot, bottle, bow, bowl, box, bracket, bread,
      brick, bridge, broom, brush, bucket, building, bus, bush, cabinet, cable, cactus, cage, cake, camera, campfire,
      can, candle, candlestick, cannon, canoe, cap, car, carpet, carrot, cart, carton, castle, cat, chain, chair,
      chandelier, cheese, chest, chest of drawers, chicken, chimney, church, clamp, cliff, clock, cloud, coat rack,
      coffee machine, coffee table, coffin, coin, column, comb, computer, cone, container, cookie, corn, counter, cow,
      crane, crate, cross, crown, crystal, cube, cup, cupboard, cupcake, curtain, cushion, cutting board, cylinder,
      dagger, deer, desk, desk lamp, dice, dinosaur, dishwasher, dog, doll, dolphin, door, doughnut, drawer, drill,
      drum, duck, dumbbell, egg, elephant, envelope, fan, fence, figurine, fire extinguisher, fire hydrant, fireplace,
      fish, flag, flashlight, floor lamp, floor tile, flower, flower pot, folder, fork, fountain, frog, fruit,
      frying pan, funnel, game controller, gate, gear, glass, glasses, globe, glove, grapes, grass, gravestone, guitar,
      gun, hamburger, hammer, hand, handle, hanger, hat, headphones, heart, hedge, helicopter, helmet, hill, hinge,
      hook, horn, horse, hot dog, house, ice cream, iron, jar, jug, kettle, key, keyboard, kitchen cabinet, knife, knob,
      ladder, ladle, lamp, lantern, laptop, leaf, lemon, lever, lid, light bulb, light switch, lighter, lighthouse,
      lock, log, lollipop, magnet, mailbox, meat, microphone, microwave, mirror, monitor, monster, motorcycle, mountain,
      mouse, mug, mushroom, nail, nightstand, nut, office chair, onion, orange, oven, paddle, paintbrush, pallet,
      palm tree, pear, pen, pencil, pepper, person, phone, piano, pickaxe, picture frame, pie, pig, pillow, pine tree,
      pineapple, pipe, pistol, pizza, plank, plant, plate, platform, pliers, plug, pole, pot, printer, propeller,
      pumpkin, pyramid, rabbit, racing car, radiator, radio, railing, railway track, ramp, refrigerator, remote control,
      rifle, ring, road, robot, rock, rocket, rolling pin, roof, rope, rug, ruler, sack, sandwich, satellite dish,
      sausage, saw, scissors, screw, screwdriver, shark, sheep, shelf, shell, shield, ship, shoe, shovel, shower, sign,
      sink, skateboard, skull, skyscraper, snake, snowman, socket, sofa, solar panel, spaceship, spatula, speaker,
      spear, spider, sponge, spoon, spray bottle, spring, stairs, stapler, star, statue, stool, stove, strawberry,
      street light, suitcase, sushi, sword, table, tablet, tank, tap, tape, teapot, teddy bear, television, tent,
      toaster, toilet, toilet roll, tomato, toothbrush, torch, towel, tower, toy, tractor, traffic cone, traffic light,
      train, tray, tree, tree stump, trophy, truck, tube, turret, turtle, tyre, umbrella, van, vase, vegetable, wall,
      wardrobe, washing machine, watch, watering can, watermelon, well, whale, wheel, wheelbarrow, whisk, windmill,
      window, wine glass, wrench
    ]
align: {start: null, views: 2, view_size: 128, name_weight: 0, view_weight: 0.5}
train: {max_steps: 3000, batch_size: 64}
optim: {name: muon, lr: 0.004, weight_decay: 0.1}
data:
  augment: {scale: 0.2, scans: 0.4}
trust: {calibrate: false, views: 0}
predict: {min_probability: 0}
