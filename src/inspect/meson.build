units += {
  'inspect': files(
    'agreement.cpp',
    'check.cpp',
    'diff.cpp',
    'differences.cpp',
    'dot.cpp',
    'gradient_flow.cpp',
    'graphviz.cpp',
    'inputs.cpp',
    'json.cpp',
    'lowering.cpp',
    'module_tree.cpp',
    'profile_text.cpp',
    'report.cpp',
    'sample_run.cpp',
    'selection.cpp',
    'stages.cpp',
    'subject.cpp',
    'summary.cpp',
    'texts.cpp',
    'timing.cpp',
    'why.cpp',
  ),
}

page_script = ''
foreach name : ['common', 'graph', 'details', 'memory', 'time', 'main']
  page_script += fs.read('page' / name + '.js')
endforeach
page = configuration_data()
page.set('HTML', fs.read('page/page.html'))
page.set('STYLE', fs.read('page/style.css'))
page.set('SCRIPT', page_script)
configure_file(input: 'page.hpp.in', output: 'page.hpp', configuration: page)
