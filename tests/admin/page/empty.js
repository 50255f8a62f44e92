const { visit } = require('./rig');

const target = `-h 127.0.0.1 -p ${new URL(process.env.MQTT_URL).port}`;

visit(async ({ see, open, follow, shows, tolerate }) => {
  await see(`culex pub ${target} -t hello`);
  await see('No message is waiting');
  await follow('Devices');
  await see(`culex sub ${target}`);
  await follow('Topics');
  await see(`culex pub ${target} -t home`);
  await see('Pick a topic');
  await follow('Trace');
  await see('Choose what to follow');
  await open('trace', { client: 'nobody' });
  await see('Waiting for a packet');

  tolerate('404');
  await open('device', { id: 'nobody' });
  await see('No client has this id');
  await open('topics', { name: 'nothing', search: 'nothing' });
  await see('No message has been seen here');
  await see('No topic matches');
  await open('constructor');
  await shows('h1', ['Overview']);
});
