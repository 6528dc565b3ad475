// Everyday calls of Node's client, which repeats their options in the query and the body.
// Usage: node dockerode.js SOCKET REGISTRY
const { PassThrough } = require('stream');
const Docker = require('dockerode');

const docker = new Docker({ socketPath: process.argv[2] });
const container = (name = 'job') => docker.getContainer(name);
const drained = (stream) => new Promise((resolve) => stream.on('end', resolve).resume());
const heard = (stream, words) =>
  new Promise((resolve) => stream.on('data', (data) => String(data).includes(words) && resolve(stream.destroy())));

const steps = {
  ping: () => docker.ping(),
  list: () => docker.listContainers({ all: true, filters: { status: ['running'] } }),
  create: () =>
    docker.createContainer({
      name: 'job',
      Image: 'busybox',
      Cmd: ['cat'],
      OpenStdin: true,
      Env: ['A=1;2'],
      HostConfig: { Init: true, ShmSize: 2 ** 27 },
    }),
  start: () => container().start(),
  stop: () => container().stop({ t: 1 }),
  restart: () => container().restart({ t: 1 }),
  attach: async () => {
    const stream = await container().attach({ hijack: true, stream: true, stdin: true, stdout: true });
    stream.write('hello\n');
    await heard(stream, 'hello');
  },
  exec: async () => {
    const exec = await container().exec({ Cmd: ['echo', 'hello'], AttachStdin: true, AttachStdout: true });
    await heard(await exec.start({ hijack: true, stdin: true }), 'hello');
  },
  logs: () => container().logs({ stdout: true, tail: 5 }),
  stats: () => container().stats({ stream: false, 'one-shot': true }),
  update: () => container().update({ RestartPolicy: { Name: 'no' } }),
  commit: () => container().commit({ repo: 'committed', tag: '1' }),
  createVolume: () => docker.createVolume({ Name: 'cache' }),
  removeVolume: () => docker.getVolume('cache').remove({ force: true }),
  createNetwork: () => docker.createNetwork({ Name: 'back' }),
  connect: () => docker.getNetwork('back').connect({ Container: 'job' }),
  disconnect: () => docker.getNetwork('back').disconnect({ Container: 'job', Force: true }),
  removeNetwork: () => docker.getNetwork('back').remove(),
  tag: () => docker.getImage('busybox').tag({ repo: `${process.argv[3]}/busybox`, tag: '1' }),
  push: () => docker.getImage(`${process.argv[3]}/busybox`).push({ tag: '1', authconfig: {} }).then(drained),
  pull: () => docker.pull(`${process.argv[3]}/busybox:1`).then(drained),
  run: () => docker.run('busybox', ['true'], new PassThrough(), { HostConfig: { AutoRemove: true } }),
  kill: () => container().kill({ signal: 'TERM' }),
  wait: () => container().wait({ condition: 'not-running' }),
  rename: () => container().rename({ name: 'done' }),
  remove: () => container('done').remove({ force: true }),
  prune: () => docker.pruneContainers({ filters: { until: ['1h'] } }),
};

(async () => {
  for (const [name, step] of Object.entries(steps)) {
    await step().then(
      () => console.log('PASS', name),
      (error) => console.log('FAIL', name, error.message.trim()),
    );
  }
  process.exit();
})();
