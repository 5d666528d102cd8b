import { execa } from 'execa';
import { IMAGES, buildLabImage, building } from './image-building.js';
import { HAWSER } from './labs.js';

/**
 * Has `hawser new-backend` write `project`, and builds it unchanged onto Hawser's image. Saves `image` in `archive`.
 * `modules` are more back ends, of one file each, which it then has in /usr/local/lib.
 */
export async function buildScaffoldImage(
  project: string,
  image: string,
  archive: string,
  flags: string[] = [],
  modules: string[] = [],
) {
  await execa('node', [HAWSER, 'new-backend', project, ...flags]);
  const run = building({ cwd: project });
  await Promise.all([buildLabImage(), run`npm install --prefer-offline --no-audit`.then(() => run`npm pack`)]);
  const { stdout: base } = await run`buildah pull --quiet docker-archive:${IMAGES}/hawser.tar`;
  await run`buildah build --pull-never --build-arg BASE=${base} -t ${image} .`;
  for (const module of modules) {
    const { stdout: container } = await run`buildah from --pull-never ${image}`;
    await run`buildah copy ${container} ${module} /usr/local/lib/`;
    await run`buildah commit --quiet --rm ${container} ${image}`;
  }
  await run`buildah push --quiet ${image} docker-archive:${archive}:${image}`;
  await run({ reject: false })`buildah rmi ${image} ${base}`;
}
