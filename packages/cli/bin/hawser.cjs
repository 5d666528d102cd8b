#!/usr/bin/env node
// Mounts and librados each block a thread of libuv's pool, and four stuck ones would stall all file I/O. The size is
// read when the pool is first used, which loading an ES module already does: hence CommonJS.
process.env.UV_THREADPOOL_SIZE ??= '128';
// lmdb would load a second native addon, for an encoding that Hawser does not use.
process.env.MSGPACKR_NATIVE_ACCELERATION_DISABLED ??= 'true';
// Node.js has this from 22.8 on. Its default folder is under /tmp, where any user could plant code for root to run.
require('node:module').enableCompileCache?.(`${__dirname}/../.compile-cache`);

import('../dist/index.js').then(({ main }) => main(process.argv.slice(2)));
